// The sound goes to the server in a message, and never as an upload, which Gradio would keep in a file.
const SAMPLE_RATE = 16000;
let recording = null;

// Gives "started", "failed", or the finished recording as base64 of float32 samples.
window.toggleRecording = async (owner) => {
  try {
    if (recording?.owner === owner) return await finish();
    if (recording) await finish();
    // Filters that are made for calls take a weak or unsteady voice for noise.
    const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
    const stream = await navigator.mediaDevices.getUserMedia({ audio });
    const recorder = new MediaRecorder(stream, { audioBitsPerSecond: 128000 });
    const sound = new Promise((resolve) => (recorder.ondataavailable = (event) => resolve(event.data)));
    document.querySelectorAll("audio").forEach((player) => player.pause());
    recorder.start();
    recording = { owner, recorder, sound };
    return "started";
  } catch {
    return "failed";
  }
};

async function finish() {
  const { recorder, sound } = recording;
  recording = null;
  recorder.stop();
  recorder.stream.getTracks().forEach((track) => track.stop());
  const context = new OfflineAudioContext(1, 1, SAMPLE_RATE);
  const samples = (await context.decodeAudioData(await (await sound).arrayBuffer())).getChannelData(0);
  const reader = new FileReader();
  reader.readAsDataURL(new Blob([samples]));
  await new Promise((resolve) => (reader.onload = resolve));
  return reader.result.split(",")[1];
}

window.playFromStart = (place) => {
  const player = document.querySelector(`#${place} audio`);
  if (!player) return;
  player.currentTime = 0;
  player.play();
};
