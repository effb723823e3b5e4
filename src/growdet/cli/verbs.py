"""What each verb shows. `run_NAME` gets the flags of the verb NAME as keywords, and may return an exit code."""

import shlex
from collections import Counter
from collections.abc import Sequence
from json import dumps
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

import growdet
from growdet.cli.scores import show_estimate, show_metrics, show_mistakes, show_outcome, show_suspects
from growdet.cli.terminal import Terminal, show, show_table

if TYPE_CHECKING:
    from growdet.inference.prediction import Prediction


def _show_json(value: dict[str, Any]) -> None:
    print(dumps(value, indent=2))


def _next_step(model: object) -> str:
    return f"Next: growdet predict {shlex.quote(str(model))} PHOTOS --out found"


def _cache_info(model: growdet.Model) -> None:
    """While PyTorch is loaded, cache what `info` says of a new file, so that it answers at once."""
    if model.path:
        growdet.info(model.path)


def _show_run(terminal: Terminal, model: growdet.Model) -> None:
    terminal.clear()
    if model.path:
        show_outcome(model.card, model.metrics)
        folder = model.path.parent
        show(f"Report: {folder / 'report.html'}", _next_step(folder))
    _cache_info(model)


def run_train(terminal: Terminal, **options: Any) -> None:
    _show_run(terminal, growdet.train(watcher=terminal, **options))


def run_learn(terminal: Terminal, **options: Any) -> None:
    _show_run(terminal, growdet.learn(watcher=terminal, **options))


def run_distill(terminal: Terminal, model: str, sources: Sequence[str] = (), **options: Any) -> None:
    _show_run(terminal, growdet.distill(model, *sources, watcher=terminal, **options))


def run_label(terminal: Terminal, model: str, sources: list[str], **options: Any) -> None:
    folder = growdet.label(model, *sources, watcher=terminal, **options)
    terminal.clear()
    show(f"Wrote {folder}, marked as model-labelled", f"Next: growdet ui {shlex.quote(str(folder))}")


def run_ui(terminal: Terminal, **options: Any) -> None:
    from growdet.ui import serve

    serve(watcher=terminal, **options)


def run_enroll(terminal: Terminal, **options: Any) -> None:
    model = growdet.enroll(watcher=terminal, **options)
    terminal.clear()
    show_estimate(model.card)
    show(f"Wrote {model.path}, with {len(model.classes)} classes", _next_step(model.path))
    _cache_info(model)


def run_forget(terminal: Terminal, model: str, classes: list[str], **options: Any) -> None:
    smaller = growdet.forget(model, *classes, **options)
    show(f"Wrote {smaller.path}, with {len(smaller.classes)} classes")
    _cache_info(smaller)


def run_demo(terminal: Terminal, **options: Any) -> None:
    options.pop("started", None)  # its minutes are those of its training alone
    demo = growdet.demo(watcher=terminal, **options)
    terminal.clear()
    show_metrics(demo.metrics)
    show(
        f"Picture: {demo.picture}", f"Report: {demo.report}", "Next: growdet train YOUR_DATA --out runs/first"
    )


def run_eval(terminal: Terminal, json: bool = False, **options: Any) -> None:
    metrics = growdet.evaluate(watcher=terminal, **options)
    terminal.clear()
    if json:
        _show_json(metrics.to_dict())
    else:
        show_metrics(metrics)
        show_mistakes(metrics)
    if out := options.get("out"):
        terminal.say(f"Wrote {out}")


def run_predict(
    terminal: Terminal,
    model: str,
    sources: list[str],
    out: str | None = None,
    format: str | None = None,
    overwrite: bool = False,
    annotations: str | None = None,
    **options: Any,
) -> None:
    predictions = growdet.predict(model, *sources, distributed=True, watcher=terminal, **options)
    try:
        if out or format or annotations:
            count = predictions.save(out, format, overwrite, annotations)
            ending = f"Wrote the results of {count} images to {out or 'standard output'}"
        else:
            for result in predictions:
                if predictions.is_rank_zero:
                    show(_found_in(result))
            ending = "To keep the boxes, add --out FOLDER for pictures or --out FILE.jsonl for numbers."
    finally:  # a stream ends with Ctrl-C
        for video, counts in predictions.totals.items() if predictions.is_rank_zero else ():
            terminal.say(f"Counted in {video}. {counts}")
    if predictions.is_rank_zero:
        terminal.say(ending)


def _found_in(result: Prediction) -> str:
    counts = Counter(found.name or "unknown" for found in result).most_common()
    text = ", ".join(f"{count} {name}" for name, count in counts) or "nothing"
    if result.counts and result.counts.inside is not None:
        text += f" ({sum(result.counts.inside.values())} in the zone)"
    return f"{result.name}: {text}"


def run_export(terminal: Terminal, **options: Any) -> None:
    path = growdet.export(watcher=terminal, **options)
    terminal.clear()
    show(f"Wrote {path}", _next_step(path))


def run_info(terminal: Terminal, model: str, json: bool = False) -> None:
    facts = growdet.info(model)
    if json:
        _show_json(facts)
        return
    small = facts["input"]["small_classes"]
    show(
        f"Model: {facts['architecture']}, {facts['parameters']:,} parameters ({facts['frozen_parameters']:,} frozen)",
        f"Input: {facts['input']['size']} px, {facts['input']['fit']}"
        + (f", in tiles of {facts['input']['tile']} px" if facts["input"]["tile"] else "")
        + (f"; {facts['input']['small_size']} px for {', '.join(small)}" if small else ""),
        f"Confidence threshold: {facts['threshold']}",
        f"Made by: {', '.join(str(step.get('verb')) for step in facts['lineage']) or 'nothing yet'}",
        f"Classes ({len(facts['classes'])}): {', '.join(facts['classes'])}",
    )
    if facts["estimate"]:
        show_estimate(growdet.load(model).card)
    if export := facts.get("export"):
        show(f"Export: {export['format']}, {export.get('precision')}")


def run_check(terminal: Terminal, json: bool = False, **options: Any) -> int:
    report = growdet.check(watcher=terminal, **options)
    terminal.clear()
    if json:
        _show_json(report.to_dict())
    else:
        splits = report.splits.values()
        show(f"Format: {report.format}. {report.images} images, {report.boxes} boxes.")
        rows: list[list[object]] = [
            ["images", *(split.images for split in splits)],
            ["  with no objects", *(split.no_objects for split in splits)],
            ["  with no label file", *(split.no_label_file for split in splits)],
            *([name, *(split.classes.get(name, 0) for split in splits)] for name in report.classes),
        ]
        show_table(["", *report.splits], rows)
        show(
            "Box sizes: "
            + ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in report.box_sizes.items())
        )
        show(*report.problem_lines())
        show(
            f"Problems: {len(report.problems)}."
            + ("" if report.usable else " Training cannot start until the errors are mended.")
        )
        if hasattr(report, "suspects") and hasattr(report, "audited"):
            show_suspects(report.suspects, report.audited)
    return 0 if report.usable else 1


def run_convert(terminal: Terminal, **options: Any) -> None:
    show(f"Wrote {growdet.convert(watcher=terminal, **options)}")


def run_cache(terminal: Terminal, clear: bool = False) -> None:
    sections = growdet.cache(clear=clear)
    total = decimal(sum(section.bytes for section in sections))
    if clear:
        show(f"Freed {total}")
        return
    for section in sections:
        show(f"{section.name}: {decimal(section.bytes)} in {section.folder}", f"  {section.holds}")
    show(f"In all: {total}. growdet cache --clear deletes it.")
