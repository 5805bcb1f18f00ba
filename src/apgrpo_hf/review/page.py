"""The page: its three tabs, and what their buttons do."""

import time
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event, Lock
from typing import Any

import gradio as gr
import numpy as np

from apgrpo_hf.audio import MIN_CLIP_SECONDS, SAMPLE_RATE, decoding
from apgrpo_hf.audio.speech import holds_speech
from apgrpo_hf.errors import InputError
from apgrpo_hf.inference.recogniser import Recogniser
from apgrpo_hf.review import markup
from apgrpo_hf.review.studio import Studio
from apgrpo_hf.review.worklist import Item, Worklist
from apgrpo_hf.text.placeholder import with_gaps

# An unsteady hand presses twice, and would accept the next draft unheard.
SLIP_SECONDS = 1.0
_START, _STOP = "Start recording", "Stop recording"
_QUIETLY: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private", "trigger_mode": "once"}
Updates = dict[Any, Any]


class _Visit:
    """What one browser window shows, so that an answer goes to the clip that it was typed for."""

    def __init__(self) -> None:
        self.clip: str | None = None
        self.shown_at = 0.0
        self.earlier: list[str] = []
        self.prompt: str | None = None
        self.take: np.ndarray | None = None


class Page:
    """Each of `models` is tried under its heading."""

    def __init__(self, worklist: Worklist, studio: Studio, models: Mapping[str, Recogniser]) -> None:
        self._worklist, self._studio, self._models = worklist, studio, models
        # The worklist, the models and the speech detector each have state.
        self._in_turn, self._kept = Lock(), 0
        with gr.Blocks(title="Review", analytics_enabled=False) as self.blocks:
            self._visit, self._sound = gr.State(_Visit()), gr.Textbox(visible="hidden")
            self._progress = gr.HTML("<h1>Loading the model…</h1>")
            with gr.Tab("Correct"):
                self._lay_out_correcting()
            with gr.Tab("Record"):
                self._lay_out_recording()
            with gr.Tab("Try"):
                self._lay_out_trying()
            self._connect()

    @contextmanager
    def hearing_ahead(self) -> Iterator[None]:
        """Draft the waiting clips in the background. An error here shows when its clip is reached."""
        stop = Event()

        def work() -> None:
            is_busy = True
            # Between clips, a waiting button gets its turn.
            while not stop.wait(0.02 if is_busy else 1):
                with self._in_turn:
                    is_busy = self._worklist.hear_ahead()

        with ThreadPoolExecutor(1) as background:
            background.submit(work)
            try:
                yield
            finally:
                stop.set()

    def _lay_out_correcting(self) -> None:
        self._clip, self._draft = gr.HTML(elem_id="clip"), gr.HTML()
        gr.Button("Play").click(None, js="() => playFromStart('clip')")
        self._text = gr.Textbox(label="What is said (Enter saves it)", max_lines=8)
        with gr.Row():
            self._save = gr.Button("Save", variant="primary", min_width=90)
            self._skip, self._back = gr.Button("Skip", min_width=90), gr.Button("Back", min_width=90)
        self._saved = gr.HTML(markup.message(""))

    def _lay_out_recording(self) -> None:
        self._prompt, self._record = gr.HTML(), gr.Button(_START, variant="primary")
        with gr.Row():
            gr.Button("Listen", min_width=90).click(None, js="() => playFromStart('take')")
            self._keep, self._another = gr.Button("Keep", min_width=90), gr.Button("Another", min_width=90)
        self._recorded, self._take = gr.HTML(markup.message("")), gr.HTML(elem_id="take")

    def _lay_out_trying(self) -> None:
        self._speak = gr.Button(_START, variant="primary")
        hint = "Say anything. Nothing that you say here is saved."
        hint += " To compare with an adapted model, give it as --model." * (len(self._models) == 1)
        self._tried = gr.HTML(markup.message(hint))
        with gr.Row():
            self._heard = [gr.HTML(markup.words("", heading), min_width=260) for heading in self._models]

    def _connect(self) -> None:
        outputs = [
            self._progress,
            self._clip,
            self._draft,
            self._text,
            self._saved,
            self._prompt,
            self._record,
        ]
        outputs += [self._recorded, self._take, self._speak, self._tried, *self._heard]

        def on(
            events: list[Any],
            act: Callable[..., Updates],
            inputs: list[Any],
            status: Any,
            js: str | None = None,
        ) -> None:
            def respond(*values: Any) -> Updates:
                try:
                    with self._in_turn:
                        updates = act(*values)
                except (InputError, OSError) as error:
                    updates = {status: markup.message(f"Not done. {error}")}
                return updates | {self._progress: markup.progress(len(self._worklist.typed) + self._kept)}

            gr.on(events, respond, [self._visit, *inputs], outputs, js=js, **_QUIETLY)

        on([self.blocks.load], self._open, [], self._saved)
        on([self._save.click, self._text.submit], self._answer, [self._text], self._saved)
        on([self._skip.click], self._answer, [], self._saved)
        on([self._back.click], self._go_back, [], self._saved)
        on([self._keep.click], self._keep_take, [], self._recorded)
        on([self._another.click], self._next_prompt, [], self._recorded)
        toggle = "async (visit) => [visit, await toggleRecording('{}')]"
        on([self._record.click], self._hold_take, [self._sound], self._recorded, toggle.format("take"))
        on([self._speak.click], self._try, [self._sound], self._tried, toggle.format("try"))

    def _open(self, visit: _Visit) -> Updates:
        return self._show(visit, self._worklist.next(), "", plays=False) | self._next_prompt(visit)

    def _answer(self, visit: _Visit, text: str | None = None) -> Updates:
        """Without a text, the clip is skipped."""
        if visit.clip is None or time.monotonic() - visit.shown_at < SLIP_SECONDS:
            return {}
        if text is None:
            self._worklist.skip(visit.clip)
        else:
            self._worklist.save(visit.clip, text)
        visit.earlier.append(visit.clip)
        return self._show(visit, self._worklist.next(), "Skipped." if text is None else "Saved.")

    def _go_back(self, visit: _Visit) -> Updates:
        if not visit.earlier:
            return {self._saved: markup.message("This is the first clip.")}
        return self._show(visit, self._worklist[visit.earlier.pop()], "This is the clip before.")

    def _show(self, visit: _Visit, item: Item | None, news: str, *, plays: bool = True) -> Updates:
        if item is None:
            visit.clip = None
            done = markup.words("No clip is left. Record some more, or run “apgrpo adapt”.")
            return {self._clip: "", self._draft: done, self._text: "", self._saved: markup.message(news)}
        heard = self._worklist.draft(item.id)
        visit.clip, visit.shown_at = item.id, time.monotonic()
        return {
            self._clip: markup.player(item.flac, item.id, plays=plays),
            self._draft: markup.draft(heard),
            self._text: self._worklist.answers.get(item.id, with_gaps(heard.text)),
            self._saved: markup.message(f"{news} Clips left: {len(self._worklist)}."),
        }

    def _next_prompt(self, visit: _Visit) -> Updates:
        visit.prompt, visit.take = self._studio.prompt(visit.prompt), None
        prompt = visit.prompt or "To have something to read, put a phrases.txt into the folder."
        return {
            self._prompt: markup.words(prompt, "Read this aloud:"),
            self._take: "",
            self._recorded: markup.message(""),
        }

    def _hold_take(self, visit: _Visit, sound: str) -> Updates:
        visit.take, updates = self._receive(sound, self._record, self._recorded)
        if visit.take is None:
            return updates | {self._take: ""}
        advice = markup.message("Listen, and keep it or record it again.")
        return updates | {self._take: markup.player(decoding.to_flac(visit.take)), self._recorded: advice}

    def _keep_take(self, visit: _Visit) -> Updates:
        if visit.take is None or visit.prompt is None:
            return {self._recorded: markup.message("Record the sentence first.")}
        path = self._studio.keep(visit.prompt, visit.take)
        self._kept += 1
        return self._next_prompt(visit) | {self._recorded: markup.message(f"Kept as {path.name}.")}

    def _try(self, visit: _Visit, sound: str) -> Updates:
        samples, updates = self._receive(sound, self._speak, self._tried)
        for place, (heading, model) in zip(self._heard, self._models.items(), strict=True):
            updates[place] = markup.words("" if samples is None else model(samples), heading)
        return updates

    def _receive(self, sound: str, button: Any, status: Any) -> tuple[np.ndarray | None, Updates]:
        """From page.js. Gives the samples, if a recording has just ended and holds speech."""
        updates = {self._record: _START, self._speak: _START}
        if sound == "started":
            return None, updates | {button: _STOP, status: markup.message("Recording…")}
        if sound == "failed":
            return None, updates | {
                status: markup.message(
                    "Nothing was recorded. Let the browser use the microphone, and try again."
                )
            }
        samples = decoding.from_array(np.frombuffer(b64decode(sound), "<f4"), SAMPLE_RATE)
        if len(samples) < MIN_CLIP_SECONDS * SAMPLE_RATE or not holds_speech(samples):
            return None, updates | {status: markup.message("No speech was heard. Try again.")}
        return samples, updates | {status: markup.message("")}
