import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from stored import rows_of
from tiny import sound

from apgrpo_hf.audio import decoding
from apgrpo_hf.audio.pauses import cut_at_pauses

CODECS = {
    **dict.fromkeys((".opus", ".oga"), ("ogg", "libopus", 48_000)),
    **dict.fromkeys((".3gp", ".3ga"), ("3gp", "aac", 16_000)),
    ".m4a": ("ipod", "aac", 44_100),
    ".aac": ("adts", "aac", 44_100),
    ".mp4": ("mp4", "aac", 48_000),
    ".mov": ("mov", "aac", 48_000),
    ".webm": ("webm", "libopus", 48_000),
    ".mkv": ("matroska", "aac", 48_000),
    ".aif": ("aiff", "pcm_s16be", 22_050),
    ".wma": ("asf", "wmav2", 44_100),
}
WRITABLE = sorted(set(decoding.SUFFIXES) - {".amr"})


def read(path):
    return np.concatenate(list(decoding.stream(path)))


def encode(path, samples, rate):
    """`samples` is (samples, channels). PyAV writes what libsndfile cannot."""
    if path.suffix not in CODECS:
        soundfile.write(path, samples, rate)
        return
    kind, codec, own_rate = CODECS[path.suffix]
    layout = "mono" if samples.shape[1] == 1 else "stereo"
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples.T, np.float32), "fltp", layout)
    frame.rate, frame.pts = rate, 0
    options = {"movflags": "faststart"} if kind in ("ipod", "mp4", "mov", "3gp") else {}
    with av.open(str(path), "w", format=kind, options=options) as container:
        track = container.add_stream(codec, rate=own_rate, layout=layout)
        track.cctx.bit_rate = 96_000
        container.mux([*track.encode(frame), *track.encode(None)])


@pytest.mark.parametrize("suffix", WRITABLE)
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44100, 2)])
def test_formats_rates_and_channels(tmp_path, suffix, rate, channels):
    tone = 0.3 * np.sin(2 * np.pi * 440 * np.arange(12 * rate) / rate)
    encode(tmp_path / f"a{suffix}", np.tile(tone[:, None], channels), rate)
    samples = read(tmp_path / f"a{suffix}")
    if suffix in CODECS:
        assert len(samples) / 16_000 == pytest.approx(12, abs=0.1)
        assert np.abs(np.fft.rfft(samples[16_000:32_000])).argmax() == 440
        assert samples.std() == pytest.approx(tone.std(), rel=0.25)
    else:
        expected = 0.3 * np.sin(2 * np.pi * 440 * np.arange(12 * 16_000) / 16_000)
        assert np.abs(samples - expected)[800:-800].max() < 0.08


# Bare AAC and AMR streams state no length, so a cut one is a shorter recording.
@pytest.mark.parametrize("suffix", sorted(set(WRITABLE) - {".aac"}))
def test_truncation_is_seen(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    encode(path, sound(0, 5)[:, None], 16_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(decoding.BadAudio, match=r"truncated|not readable"):
        read(path)


def test_every_command_reads_the_same_formats(apgrpo, whisper, tmp_path):
    (tmp_path / "in").mkdir()
    paths = [tmp_path / f"in/{index}{suffix}" for index, suffix in enumerate(WRITABLE)]
    for index, path in enumerate(paths):
        encode(path, sound(index)[:, None], 16_000)
    apgrpo("prepare", "folder", tmp_path / "in", tmp_path / "out", "--no-evidence")
    assert len(rows_of(tmp_path / "out")) == len(paths)
    assert len(apgrpo("transcribe", whisper, *paths).out.splitlines()) == len(paths)


def test_amr_alone_and_in_3gp(tmp_path):
    """PyAV has no encoder for it, but any bits make a frame of 20 ms."""
    generator = np.random.default_rng(0)
    (tmp_path / "a.amr").write_bytes(b"#!AMR\n" + b"".join(b"<" + generator.bytes(31) for _ in range(100)))
    with av.open(str(tmp_path / "a.amr")) as source, av.open(str(tmp_path / "a.3gp"), "w") as target:
        track = target.add_stream_from_template(source.streams[0], opaque=True)
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = track
            target.mux(packet)
    assert len(read(tmp_path / "a.amr")) == len(read(tmp_path / "a.3gp")) == 32_000


def test_a_playlist_is_not_followed(tmp_path):
    soundfile.write(tmp_path / "other.wav", sound(0), 16_000)
    (tmp_path / "a.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(decoding.BadAudio, match="not readable"):
        read(tmp_path / "a.wav")


@pytest.mark.parametrize("stated", [0, 32_000])
def test_a_wav_that_a_crashed_recorder_left_is_read_whole(tmp_path, stated):
    soundfile.write(tmp_path / "a.wav", sound(0, 5), 16_000)
    content = bytearray((tmp_path / "a.wav").read_bytes())
    content[4:8], content[40:44] = (size.to_bytes(4, "little") for size in (36 + stated, stated))
    (tmp_path / "a.wav").write_bytes(content)
    np.testing.assert_allclose(read(tmp_path / "a.wav"), sound(0, 5), atol=1e-4)


def test_an_inverted_channel_does_not_cancel_the_speech(tmp_path):
    stereo = np.column_stack([sound(0), -sound(0)])
    soundfile.write(tmp_path / "a.wav", stereo, 16_000)
    np.testing.assert_allclose(read(tmp_path / "a.wav"), sound(0), atol=1e-4)
    np.testing.assert_allclose(decoding.from_array(stereo, 16_000), sound(0), atol=1e-4)


def test_a_float_wav_at_integer_scale_is_transcribed_as_any_other(apgrpo, whisper, tmp_path):
    samples = sound(0) / np.abs(sound(0)).max()
    for name, scale in (("a.wav", 1), ("b.wav", 32_768)):
        soundfile.write(tmp_path / name, samples * scale, 16_000, subtype="FLOAT")
    plain, loud = (apgrpo("transcribe", whisper, tmp_path / name).out for name in ("a.wav", "b.wav"))
    assert plain.strip() and loud == plain


def test_a_streamed_wav_is_not_taken_for_a_truncated_one(tmp_path):
    soundfile.write(tmp_path / "a.wav", sound(0), 16_000)
    content = bytearray((tmp_path / "a.wav").read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(content)
    assert len(read(tmp_path / "a.wav")) == 16_000


@pytest.mark.parametrize("noise_first", [True, False])
def test_an_mp3_without_a_length_header_is_read_whole(tmp_path, noise_first):
    parts = [np.random.default_rng(0).normal(0, 0.2, 4 * 16_000), np.zeros(4 * 16_000)]
    soundfile.write(tmp_path / "a.mp3", np.concatenate(parts if noise_first else parts[::-1]), 16_000)
    content = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(content[content.index(content[:2], 200) :])
    assert len(read(tmp_path / "a.mp3")) / 16_000 == pytest.approx(8, abs=0.2)


def test_loud_float_audio_is_scaled_not_clipped():
    loud = sound(0) * 100
    assert decoding.from_bytes(decoding.to_flac(loud)) == pytest.approx(loud / np.abs(loud).max(), abs=1e-4)


@given(st.floats(0.1, 200), st.integers(1, 20))
def test_pieces_fit_the_window_and_lose_nothing(seconds, blocks):
    samples = np.random.default_rng(0).random(int(seconds * 16_000), np.float32)
    starts, pieces = zip(*cut_at_pauses(np.array_split(samples, blocks)), strict=True)
    assert max(map(len, pieces)) <= 30 * 16_000
    assert np.array_equal(np.concatenate(pieces), samples)
    assert starts[-1] == pytest.approx((len(samples) - len(pieces[-1])) / 16_000)


def test_cuts_fall_in_pauses():
    samples = sound(0, 40)
    for pause in (13, 28):
        samples[pause * 16_000 : pause * 16_000 + 8000] = 0
    assert [int(start) for start, _ in cut_at_pauses([samples])] == [0, 13, 28]


def test_a_tag_that_is_not_utf8_does_not_matter(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "a.wav", "w", 16_000, 1) as file:
        file.title = "Renee"
        file.write(np.sin(np.arange(16_000)) / 2)
    assert b"Renee" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Renee", "Renée".encode("latin-1")))
    assert len(read(path)) == 16_000
