// Each entry is [English, Chinese]. {0} and {1} stand for values.
const WORDS = {
  otherLanguage: ["中文", "English"],
  model: ["Model", "模型"],
  askToken: ["This server needs its token:", "此服务器需要访问令牌："],
  enter: ["Continue", "继续"],
  welcome: ["Count what is in your photos", "数一数照片里有多少"],
  welcomeMore: [
    "Drop photos or a folder here. They go only to the computer that runs fieldlens, which keeps no copy.",
    "将照片或文件夹拖到此处。照片只发送到运行 fieldlens 的电脑，不会被保存。",
  ],
  choosePhotos: ["Choose photos", "选择照片"],
  chooseFolder: ["Folder", "文件夹"],
  takePhoto: ["Take a photo", "拍照"],
  progress: ["{0} of {1} photos done", "已完成 {0} / {1} 张"],
  waiting: ["Looking at this photo…", "正在识别这张照片…"],
  boxes: ["Boxes", "检测框"],
  weeds: ["Weeds", "杂草"],
  addBox: ["Add", "添加"],
  removeBox: ["Remove", "删除"],
  newClass: ["Class of a new box", "新框的类别"],
  undo: ["Undo", "撤销"],
  viewer: ["The photo. Plus, minus and the arrow keys move it.", "照片。可用加号、减号和方向键缩放、移动。"],
  zoomIn: ["Zoom in", "放大"],
  zoomOut: ["Zoom out", "缩小"],
  fit: ["Fit", "适应"],
  hintMove: ["Scroll or pinch to zoom. Pick a wrong box to remove it.", "滚动或双指缩放。点选错误的框即可删除。"],
  hintAdd: ["Drag around what was missed, or just tap it.", "拖动框出漏检的目标，或直接点一下。"],
  hintWeeds: [
    "Use a model that was trained on this crop. Plants that may be crop are unknown, and are not weeded.",
    "请使用针对该作物训练的模型。可能是作物的植株标为未知，不作除草。",
  ],
  inThisPhoto: ["in this photo", "个（本张照片）"],
  weedsInThisPhoto: ["weed cover in this photo", "杂草覆盖率（本张照片）"],
  tooDark: ["This photo is too dark to tell crop from weed.", "照片太暗，无法区分作物和杂草。"],
  noCrop: ["The model finds no crop here, so no plant is called weed.", "模型未发现作物，因此不把任何植株算作杂草。"],
  otherCrop: ["This is unlike the model's crop, so no plant is called weed.", "这不像模型所学的作物，因此不把任何植株算作杂草。"],
  thisPhoto: ["This photo", "本张"],
  allPhotos: ["All", "全部"],
  total: ["Total", "合计"],
  weedCover: ["Weed cover", "杂草覆盖率"],
  cropCover: ["Crop cover", "作物覆盖率"],
  unknownCover: ["Unknown", "未知"],
  targets: ["Targets", "除草目标"],
  confidence: ["Confidence", "置信度"],
  automatic: ["automatic", "自动"],
  letModelChoose: ["Let the model choose", "由模型决定"],
  unfamiliar: [
    "This photo is unlike those that the model learnt from. Check its boxes before you use the count.",
    "这张照片与模型的训练照片不同。使用计数前，请先核对检测框。",
  ],
  confidenceMore: ["Lower finds more, with more mistakes.", "调低可找到更多目标，但误检也会增多。"],
  saveCounts: ["Download counts (CSV)", "下载计数（CSV）"],
  saveLabels: ["Download labels for training", "下载训练用标注"],
  dropPhoto: ["Take this photo off the list", "从列表中移除这张照片"],
  noPhotos: ["There are no photos among those files.", "这些文件中没有照片。"],
  zipTooLarge: ["A download holds at most 4 GB or 65,000 photos.", "一次最多下载 4 GB 或 65,000 张照片。"],
  unreadable: ["A photo was moved or changed since it was added.", "有照片在添加后被移动或修改。"],
  retry: ["Pick it in the list to try again.", "在列表中点选它可重试。"],
  offline: ["The server does not answer. Is fieldlens still running?", "服务器没有响应。fieldlens 还在运行吗？"],
  token: ["That token is not right.", "令牌不正确。"],
  too_large: ["This file is over the server's limit of {0} MB.", "文件超过了服务器 {0} MB 的上限。"],
  too_many_pixels: ["This photo is over the server's limit of {1} megapixels.", "照片超过了服务器 {1} 百万像素的上限。"],
  not_a_photo: ["This file is damaged, or is not a photo that can be read.", "文件已损坏，或不是可读取的照片。"],
  too_slow: ["The upload did not finish.", "上传未完成。"],
  out_of_memory: ["The server ran out of memory. Try a smaller photo.", "服务器内存不足，请换一张较小的照片。"],
  busy: ["The server is busy.", "服务器繁忙。"],
  failed: ["The server could not do this.", "服务器无法完成此操作。"],
};

let isChinese = (localStorage.language ?? navigator.language).startsWith("zh");

export function say(key, ...values) {
  const text = (WORDS[key] ?? WORDS.failed)[Number(isChinese)];
  return text.replace(/\{(\d)\}/g, (_, place) => values[place]);
}

export function switchLanguage() {
  isChinese = !isChinese;
  localStorage.language = isChinese ? "zh" : "en";
}

export function translatePage() {
  document.documentElement.lang = isChinese ? "zh-Hans" : "en";
  for (const node of document.querySelectorAll("[data-text]")) node.textContent = say(node.dataset.text);
  for (const node of document.querySelectorAll("[data-label]")) node.ariaLabel = say(node.dataset.label);
}
