// The camera: bursts of frames to teach a class, and the model's answer for what it sees now.

import { dialog } from "./dialogs.js";
import { button, fill, h, meter, sentence } from "./dom.js";
import { request } from "./server.js";
import { complain } from "./toasts.js";
import { upload } from "./uploads.js";

const [BURST_FRAMES, FRAME_MS] = [8, 250];
const REFUSALS = {
  NotAllowedError: "the browser does not let this page use the camera: allow it in the address bar",
  NotFoundError: "this computer has no camera",
};
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** `use(frame, isOpen)` is called once there is a picture. The camera is on only while the dialog is open. */
async function withCamera(title, controls, use) {
  const video = h("video.preview", { muted: true, playsInline: true });
  const element = dialog(title, video, controls);
  element.classList.add("wide");
  const frame = () => {
    const canvas = h("canvas", { width: video.videoWidth, height: video.videoHeight });
    canvas.getContext("2d").drawImage(video, 0, 0);
    return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.9));
  };
  try {
    const stream = await navigator.mediaDevices.getUserMedia({ video: true });
    const stop = () => stream.getTracks().forEach((track) => track.stop());
    if (!element.open) return stop();
    element.addEventListener("close", stop);
    video.srcObject = stream;
    await video.play();
  } catch (error) {
    if (element.open) complain({ message: REFUSALS[error.name] ?? "the camera does not start: is it in use?" });
    return element.close();
  }
  use(frame, () => element.open);
}

export function teachFromCamera(label) {
  const record = button(`Take ${BURST_FRAMES} photos`, null, { kind: "primary", symbol: "camera", disabled: true });
  const advice = "Turn the thing while the photos are taken. Then take more in another place, or of another one.";
  withCamera(`Teach “${label}”`, h("div.row", {}, h("p.quiet.grow", {}, advice), record), (frame, isOpen) => {
    record.disabled = false;
    record.focus();
    record.onclick = async () => {
      if (record.classList.contains("running")) return;
      record.classList.add("running");
      const [files, time] = [[], new Date().toLocaleString("sv").replaceAll(":", ".")];
      while (files.length < BURST_FRAMES && isOpen()) {
        files.push({ file: await frame(), path: `camera ${time} ${files.length + 1}.jpg` });
        await pause(FRAME_MS);
      }
      upload(files, { role: "teach", label, isBurst: true });
      record.classList.remove("running");
    };
  });
}

export function tryOnCamera() {
  const answers = h("div.live", { role: "status" });
  withCamera("Try the model", [answers, h("p.quiet", {}, "These pictures are not kept.")], async (frame, isOpen) => {
    while (isOpen()) {
      const [lines] = await Promise.all([request("answer", await frame()).then(shown, failed), pause(FRAME_MS)]);
      fill(answers, lines);
    }
  });
}

const failed = ({ message }) => h("p.error", {}, sentence(message));
const shown = ({ predictions, unknown }) => [
  predictions.map(({ label, probability }) => [h("strong", {}, label), meter(100 * probability, "plain")]),
  unknown && h("p.quiet", {}, "This looks like none of the classes."),
];
