// Files from a chooser or a drop, as {name, file}, where the name has any folders.

const PHOTO = /\.(jpe?g|jfif|mpo|png|bmp|tiff?|webp|avif|hei[cf]|hif)$/i;
const CLUTTER = /(^|\/)(\.|__MACOSX\/|@eaDir\/)/;

export function chosenPhotos(input) {
  return photosAmong([...input.files].map((file) => ({ name: file.webkitRelativePath || file.name, file })));
}

export async function droppedPhotos(transfer) {
  // All are taken before the first await, after which the browser empties the list.
  const items = [...transfer.items].map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
  const found = [];
  for (const item of items.filter(Boolean)) {
    if (item instanceof File) found.push({ name: item.name, file: item });
    else await collect(item, found);
  }
  return photosAmong(found);
}

async function collect(entry, found) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    found.push({ name: entry.fullPath.slice(1), file });
    return;
  }
  const reader = entry.createReader();
  const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let some = await next(); some.length; some = await next()) {
    for (const child of some) await collect(child, found);
  }
}

function photosAmong(files) {
  return files
    .filter(({ name }) => PHOTO.test(name) && !CLUTTER.test(name))
    .sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
}
