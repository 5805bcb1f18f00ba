"""What `adapt` leaves when training ends behind a model that needed none."""

from pathlib import Path

from peft import LoraConfig

from apgrpo_hf.evaluation.comparison import Comparison
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.models.run import CARD, RUN, SUMMARY, Run, Stage
from apgrpo_hf.policies.loading import PolicySource


def hand_back(comparison: Comparison, key: str, trained: Path, folder: Path) -> tuple[Path, str]:
    """Write a run that behaves as the model under `key` does. Gives its folder and the reason."""
    metrics = comparison.metrics()
    source = PolicySource(metrics[key]["model"], comparison.data["language"])
    verdict = (
        f"Training did not help: on the test clips its capped WER was {metrics['capped_wer']:.3f}, and "
        f"that of {source.checkpoint.public_name} is {metrics[key]['capped_wer']:.3f}. "
        "The saved model behaves as that model does."
    )
    # The weights are not used, so the smaller form in which they are stored will do.
    policy, base = source.load("auto"), source.checkpoint.base
    if not policy.has_adapter:
        policy.add_adapter(LoraConfig(r=1))
    stage = Stage("none", "wer", 0, False, verdict, data={}, settings={}, validation=[{"step": 0}])
    run = Run(
        source.language, [*source.lineage.stages, stage], False, base_weights=base.weights_fingerprint()
    )
    with OutputFolder(folder, RUN).claimed(may_be_used=True) as output:
        output.remove([SUMMARY, *output.own()])
        with output.drafts() as drafts:
            policy.save(drafts)
            (drafts / CARD).unlink(missing_ok=True)
        run.write(output, source.lineage.seen_takes)
    return folder, f"{verdict} What was trained is in stages/{trained.name}."
