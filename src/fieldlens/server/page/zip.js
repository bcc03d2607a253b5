// An uncompressed zip, made here since a folder of photos is too large to upload again at once.

import { Refusal } from "./api.js";

const UTF8_NAMES = 0x800;
const FIRST_OF_1980 = 0x21;
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, value) => {
  for (let bit = 0; bit < 8; bit++) value = value & 1 ? 0xedb88320 ^ (value >>> 1) : value >>> 1;
  return value;
});

/** `entries` are pairs of a name and a Blob. */
export async function zip(entries) {
  const roughSize = entries.reduce((sum, [name, blob]) => sum + blob.size + 76 + 6 * name.length, 0);
  if (roughSize >= 2 ** 32 || entries.length >= 2 ** 16) throw new Refusal("zipTooLarge");
  const [files, directory] = [[], []];
  let offset = 0;
  for (const [text, blob] of entries) {
    const name = new Blob([text]);
    const content = await blob.arrayBuffer().catch(() => Promise.reject(new Refusal("unreadable")));
    const facts = [
      u16(20, UTF8_NAMES, 0, 0, FIRST_OF_1980),
      u32(crc32(new Uint8Array(content)), blob.size, blob.size),
      u16(name.size, 0),
    ];
    files.push(new Blob([u32(0x04034b50), ...facts, name, blob]));
    directory.push(u32(0x02014b50), u16(20), ...facts, u16(0, 0, 0), u32(0, offset), name);
    offset += files.at(-1).size;
  }
  const index = new Blob(directory);
  const end = [u32(0x06054b50), u16(0, 0, files.length, files.length), u32(index.size, offset), u16(0)];
  return new Blob([...files, index, ...end], { type: "application/zip" });
}

// Typed arrays are little-endian wherever a browser runs, as a zip is.
const u16 = (...values) => Uint16Array.from(values);
const u32 = (...values) => Uint32Array.from(values);

function crc32(bytes) {
  let crc = -1;
  for (let at = 0; at < bytes.length; at++) crc = CRC_TABLE[(crc ^ bytes[at]) & 255] ^ (crc >>> 8);
  return ~crc;
}
