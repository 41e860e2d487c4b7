// Run before the page: keeps what it plays and what crosses its socket.

window.played = [];
window.sent = [];
window.received = [];
window.violations = [];
addEventListener("securitypolicyviolation", (event) => violations.push(event.violatedDirective));

const connect = AudioNode.prototype.connect;
AudioNode.prototype.connect = function (target) {
  if (target instanceof AudioDestinationNode) {
    window.rate = this.context.sampleRate;
    window.tap = this.context.createScriptProcessor(16384, 1, 1);
    tap.onaudioprocess = ({ inputBuffer }) => played.push(...inputBuffer.getChannelData(0));
    connect.call(this, tap);
    connect.call(tap, target);
  }
  return connect.call(this, target);
};

window.WebSocket = class extends WebSocket {
  constructor(...given) {
    super(...given);
    this.addEventListener("message", ({ data }) => received.push(JSON.parse(data)));
  }

  send(text) {
    sent.push(JSON.parse(text));
    super.send(text);
  }
};

const getUserMedia = navigator.mediaDevices?.getUserMedia.bind(navigator.mediaDevices);

/** Keeps the microphone's track at hand. */
window.useMicrophone = (open) => {
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    const stream = await open(wanted);
    [window.track] = stream.getTracks();
    return stream;
  };
};
if (getUserMedia) useMicrophone(getUserMedia);

/** In place of the recording, a microphone that is silent until `speak` is called. */
window.scriptMicrophone = () =>
  useMicrophone(() => {
    const context = new AudioContext();
    const microphone = context.createMediaStreamDestination();
    const silence = new ConstantSourceNode(context, { offset: 0 });
    silence.connect(microphone);
    silence.start();
    window.speak = (samples, sampleRate) => {
      const buffer = new AudioBuffer({ length: samples.length, sampleRate });
      buffer.getChannelData(0).set(samples);
      const source = new AudioBufferSourceNode(context, { buffer });
      source.connect(microphone);
      source.start();
    };
    return microphone.stream;
  });

window.playedBytes = () =>
  new Uint8Array(Float32Array.from(played).buffer).reduce(
    (text, byte) => text + String.fromCharCode(byte),
    "",
  );
