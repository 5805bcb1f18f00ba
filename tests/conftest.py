import gc
import os
import tempfile

import pytest
from hypothesis import settings

# Set before `datasets` is imported, so that test data stays out of the user's cache.
_datasets_cache = tempfile.TemporaryDirectory()
os.environ["HF_DATASETS_CACHE"] = _datasets_cache.name
os.environ["HF_MODULES_CACHE"] = os.environ["HF_METRICS_CACHE"] = f"{_datasets_cache.name}/evaluate"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests that are marked as slow.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


@pytest.fixture(scope="module", autouse=True)
def libraries_are_not_swept():
    """Every training run asks for full collections, which would take a sixth of the tests' time."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    import tiny

    return tiny.make_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="session")
def spare_whisper(tmp_path_factory):
    """With a token that the placeholder can take."""
    import tiny

    return tiny.make_whisper(tmp_path_factory.mktemp("spare"), merges=[("z", "q")])


def _audio_language_model(family):
    @pytest.fixture(scope="session", name=family)
    def folder(tmp_path_factory):
        import tiny_audio_lms

        return getattr(tiny_audio_lms, f"make_{family}")(tmp_path_factory.mktemp(family))

    return folder


AUDIO_LMS = ("qwen", "flamingo", "qwen2_audio", "qwen3_asr", "voxtral", "granite")
qwen, flamingo, qwen2_audio, qwen3_asr, voxtral, granite = map(_audio_language_model, AUDIO_LMS)


@pytest.fixture(params=AUDIO_LMS)
def audio_lm(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["whisper", "qwen", "flamingo"])
def backbone(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["whisper", *AUDIO_LMS])
def any_backbone(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def ctc(tmp_path_factory):
    import tiny

    return tiny.make_ctc(tmp_path_factory.mktemp("ctc"))


@pytest.fixture(scope="session")
def parakeet(tmp_path_factory):
    import tiny_ctc

    return tiny_ctc.make_model(tmp_path_factory.mktemp("parakeet"))


@pytest.fixture(scope="session")
def listener(tmp_path_factory):
    """A Parakeet that knows `tiny_ctc`'s language of tones."""
    import tiny_ctc

    return tiny_ctc.make_listener(tmp_path_factory.mktemp("listener"))


@pytest.fixture(scope="session")
def biased(tmp_path_factory):
    """It tells the tones apart, and still says "red" for each."""
    import tiny_ctc

    return tiny_ctc.make_listener(tmp_path_factory.mktemp("biased"), says_red=0.7)


@pytest.fixture(scope="session")
def tones(tmp_path_factory, listener):
    """30 transcribed clips in that language, with the listener's evidence."""
    import tiny_ctc

    from apgrpo_hf import prepare

    root = tmp_path_factory.mktemp("tones")
    prepare(
        "folder",
        tiny_ctc.make_folder(root / "in"),
        root / "dataset",
        anchor_model=listener,
        ctc_model=listener,
    )
    return root / "dataset"


@pytest.fixture(scope="session")
def models(whisper, ctc):
    return ["--anchor-model", whisper, "--ctc-model", ctc]


@pytest.fixture(scope="session")
def prepared(tmp_path_factory, models):
    """24 transcribed clips: 16 to train on, and 4 each to validate and test on."""
    import tiny

    from apgrpo_hf.cli import main

    root = tmp_path_factory.mktemp("prepared")
    folder = tiny.make_folder(root / "recordings", 24, transcribed=24)
    assert main(["prepare", "folder", str(folder), str(root / "dataset"), *models]) == 0
    return root / "dataset"


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    import tiny_text_models

    return tiny_text_models.make_language_model(tmp_path_factory.mktemp("text"), "gemma")


@pytest.fixture(scope="session")
def judge(tmp_path_factory):
    import tiny_text_models

    return tiny_text_models.make_judge(tmp_path_factory.mktemp("judge"))


@pytest.fixture(scope="session")
def codebook(tmp_path_factory, prepared, ctc):
    from apgrpo_hf.cli import main

    folder = tmp_path_factory.mktemp("codebook")
    assert main(["fit-codebook", str(prepared), str(folder), "--encoder", ctc, "--size=8"]) == 0
    return str(folder)


@pytest.fixture(scope="session")
def typical(tmp_path_factory):
    """12 transcribed clips that `prepared` lacks: 8 to train on, and 2 each to validate and test on."""
    import soundfile
    import tiny

    from apgrpo_hf.cli import main

    root = tmp_path_factory.mktemp("typical")
    for index, path in enumerate(sorted(tiny.make_folder(root / "in", 12, transcribed=12).glob("*.wav"))):
        soundfile.write(path, tiny.sound(100 + index), 16_000)
    assert main(["prepare", "folder", str(root / "in"), str(root / "dataset"), "--no-evidence"]) == 0
    return root / "dataset"


@pytest.fixture(scope="session")
def hearing_model(text_model, codebook, tmp_path_factory):
    from apgrpo_hf import load_policy

    load_policy(text_model, codebook=codebook).save(folder := tmp_path_factory.mktemp("hearing"))
    return str(folder)


@pytest.fixture
def apgrpo(capsys):
    """Runs a command, checks its exit status, and gives what it printed."""
    from apgrpo_hf.cli import main

    def run(*arguments, status=0):
        capsys.readouterr()
        actual = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return run


@pytest.fixture
def no_weights(monkeypatch):
    """Fails the test if any model's weights are loaded."""
    from transformers import PreTrainedModel

    monkeypatch.setattr(
        PreTrainedModel, "from_pretrained", lambda *a, **k: pytest.fail("A model was loaded.")
    )
