"""A card as Markdown, for a model page."""

from netgraph_deploy.benchmarks.records import Card, Row, format_batch, format_repeats, select_java_results, select_rows
from netgraph_deploy.benchmarks.server_report import format_server_headlines, format_server_section
from netgraph_deploy.benchmarks.timer import Timing
from netgraph_deploy.goldens.report import format_executor, format_status
from netgraph_deploy.reporting.markdown import escape_markdown, format_table
from netgraph_deploy.schema.metadata import UNTRAINED_NOTICE

PLOT_FILE = "card.png"

_SIMULATION_COUNTS = (100, 300, 1000)
_DECISIONS_PER_GAME = 169  # from the card of DraftZero's self-play games
_TIME_COLUMNS = ("Mean ms", "p50", "p90", "p99", "States/s")
_HIT_COLUMNS = ("Result hits", "Subtree hits")


def format_workload(row: Row) -> str:
    return f"{row['workload']}, cache {'on' if row['cache'] else 'off'}"


def format_model(card: Card) -> str:
    """The name alone is ambiguous, because DraftZero names every generation final.pt.gz."""
    return f"{card['parity']['model'][:60]} {card['model_sha256'][:12]} ({card['parity']['precision']})"


def _format_times(timing: Timing) -> list[str]:
    times = timing["mean_ms"], timing["p50_ms"], timing["p90_ms"], timing["p99_ms"]
    return [*("-" if ms is None else f"{ms:.2f}" for ms in times), f"{timing['states_per_second']:,.0f}"]


def _format_hit_rates(row: Row) -> list[str]:
    rates = row["hit_rates"]
    return [f"{rates['result']:.0%}", f"{rates['subtree']:.0%}"] if rates else ["-", "-"]


def _format_ratio(row: Row) -> str:
    return f"{row['ratio_to_pytorch']:.1f}x" if row["ratio_to_pytorch"] else "-"


def select_partial_rows(card: Card) -> list[Row]:
    """The traces' rows whose calls do not score every node."""
    return [row for row in select_rows(card, cache=True) if not row["call"].startswith("evaluate")]


def format_headlines(card: Card) -> list[str]:
    """The like-for-like figures, in which both sides score every node. One sentence per trace and baseline."""
    lines = format_server_headlines(card["servers"]) if card["servers"] else []
    for row in select_rows(card, cache=True, call="evaluate", batch=1):
        ratio = f"{_format_ratio(row)} the PyTorch reference, " if row["ratio_to_pytorch"] else ""
        lines.append(
            f"{row['workload'].capitalize()} trace, every node scored: {ratio}{row['timing']['mean_ms']:.2f} ms per "
            f"call of one state (mean); {format_repeats(card['workloads'][row['workload']])}."
        )
    return lines


def format_partial_gains(card: Card) -> str:
    """What `decide` and `value` add to the headlines."""
    gains = []
    for row in select_partial_rows(card):
        (full_row,) = select_rows(card, workload=row["workload"], cache=True, call="evaluate", batch=1)
        mean_ms = row["timing"]["mean_ms"]
        gain = full_row["timing"]["mean_ms"] / mean_ms
        gains.append(f"{row['workload']} trace, {row['call']}: {mean_ms:.2f} ms ({gain:.1f}x)")
    return f"Calls that score only the options or the value, beside scoring every node: {'; '.join(gains)}."


def format_parity(card: Card) -> str:
    """The worst figures of the check's modes."""
    parity = card["parity"]
    modes = parity["modes"].values()
    logit_error, points = (
        max(mode["measures"][key] for mode in modes) for key in ("option_logits", "option_points_max")
    )
    return (
        f"{format_status(parity)}. The top option agrees on {min(mode['top_option_agrees'] for mode in modes)} of "
        f"{parity['goldens']}; the largest differences are {logit_error:.2g} in a logit and {points:.2g} option points"
    )


def _format_single_calls(card: Card) -> str:
    def format_timing(timing: Timing) -> list[str]:
        return [*_format_times(timing), f"{timing['share_under_20_ms']:.0%}"]

    lines = []
    for row in select_rows(card, batch=1):
        reference = f"{row['reference']['mean_ms']:.2f}" if row["reference"] else "-"
        cells = [*format_timing(row["timing"]), *_format_hit_rates(row), reference, _format_ratio(row)]
        lines.append([format_workload(row), row["call"], *cells])
        for java in select_java_results(card, row):
            lines.append(
                [format_workload(row), f"{row['call']}, from Java", *format_timing(java["timing"]), *["-"] * 4]
            )
    header = ("Workload", "Call", *_TIME_COLUMNS, "Under 20 ms", *_HIT_COLUMNS, "PyTorch mean ms", "Speed-up")
    notes = ["`evaluate` and the reference score every node, `decide` only the options, and `value` none."]
    notes += [
        f"The {name} workload records no options, so `decide` scores four random nodes that a policy head is read at."
        for name, summary in card["workloads"].items()
        if not summary["has_decisions"]
    ]
    notes += [f"The Java rows ran on {escape_markdown(java['runtime'])}." for java in card["java"][:1]]
    return f"{format_table(header, lines, text_columns=2)}\n\n{'\n'.join(notes)}"


def _format_batches(card: Card) -> str:
    lines = []
    for row in select_rows(card, call="evaluate") + select_rows(card, call="evaluate_packed"):
        reference = f"{row['reference']['states_per_second']:,.0f}" if row["reference"] else "-"
        cells = [*_format_times(row["timing"]), *_format_hit_rates(row), reference, _format_ratio(row)]
        counts = format_batch(row["batch"]), str(row["timing"]["calls"])
        lines.append([format_workload(row), row["call"], *counts, *cells])
    header = ("Workload", "Call", "Batch", "Calls", *_TIME_COLUMNS, *_HIT_COLUMNS, "PyTorch states/s", "Speed-up")
    return format_table(header, lines, text_columns=2)


def _format_game_times(card: Card) -> str:
    timings = {}
    for row in select_rows(card, call="decide and value") + select_rows(card, cache=True, call="decide"):
        timings[f"This bundle, {row['workload']}"] = row["timing"]
        if row["reference"]:
            timings[f"PyTorch, {row['workload']}"] = row["reference"]
    games = card["games"]
    decisions = games["decisions_per_game"] if games else _DECISIONS_PER_GAME
    call_counts: dict[str, float] = {f"A decision at {count:,} simulations": count for count in _SIMULATION_COUNTS}
    call_counts |= {
        f"A game of {decisions:.0f} decisions at {count:,}": decisions * count for count in _SIMULATION_COUNTS
    }
    if games:
        label = f"The mean of the {games['games']} self-play games: {games['calls_per_game']:,.0f} calls"
        call_counts[label] = games["calls_per_game"]
    lines = [
        (label, *(f"{count * timing['mean_ms'] / 1000:,.2f}" for timing in timings.values()))
        for label, count in call_counts.items()
    ]
    return format_table(("Network seconds", *timings), lines)


def _format_workloads(card: Card) -> str:
    lines = []
    for name, summary in card["workloads"].items():
        counts = (
            "-" if count is None else f"{count:,}"
            for count in (summary["start"], summary["states"], summary["requests"])
        )
        lines.append((name, escape_markdown(summary["file"]), *counts, f"{summary['repeated_share']:.0%}"))
    header = ("Workload", "File", "First state", "States", "Recorded requests", "Repeated states")
    return format_table(header, lines, text_columns=2)


def _format_set_up(card: Card) -> str:
    parity, machine, footprint = card["parity"], card["machine"], card["footprint"]
    device_mb = footprint["peak_device_mb"]
    facts = {
        "Model": format_model(card),
        "Backend": f"{parity['executed_by']['backend']}, {format_executor(parity)}",
        "Threads": machine["threads"] or "default",
        "Machine": "{processor}, {cores} cores, {system}".format_map(machine),
        "GPU": machine["gpu"],
        "Versions": "netgraph-deploy {netgraph_deploy}, Python {python}".format_map(machine),
        "Reference": card["reference"],
        "Java": card["java"][0]["runtime"] if card["java"] else "not timed",
        "Load time": "{load_seconds:.2f} s, after {import_seconds:.2f} s of imports".format_map(footprint),
        "Resident memory": "{loaded_mb:.0f} MB loaded, {after_search_mb:.0f} MB after a search".format_map(footprint),
        "Peak device memory": None if device_mb is None else f"{device_mb:,.0f} MB, without the CUDA context",
        "File size": "{file_mb:.1f} MB".format_map(footprint),
        "Date": card["date"],
    }
    return format_table(("", ""), ((name, escape_markdown(fact)) for name, fact in facts.items() if fact), 2)


def format_card(card: Card) -> str:
    headlines = "\n".join(f"- **{line}**" for line in format_headlines(card))
    notice = f"\n\n{UNTRAINED_NOTICE}" if card["parity"]["untrained"] else ""
    servers = f"{format_server_section(card['servers'])}\n" if card["servers"] else ""
    return f"""# Benchmark card: {escape_markdown(format_model(card))}

{headlines}

{format_partial_gains(card)}

{format_parity(card)}.{notice}

![Time per call, and states per second by batch size]({PLOT_FILE})

{servers}## One state per call

{_format_single_calls(card)}

## Batches

{_format_batches(card)}

## In play

{_format_game_times(card)}

One call per simulation, at the trace's mean time per call. XMage's own time is not included.

## Workloads

{_format_workloads(card)}

A repeated state equals an earlier one of its workload, in any node order.

## Set-up

{_format_set_up(card)}

## Method

- A time runs from the caller's arrays to the result, including validation and any copies to a device.
- Each row makes its workload's calls in order, from an empty cache. A row with few batches is repeated, from an empty
  cache each time. In batches the search trees alternate, and a last partial batch is omitted. A "recorded" batch is a
  request as the search sent it.
- Result hits are the states that skipped the network. Subtree hits are the typed nodes whose local layers did not run,
  including duplicates within a batch, which are computed once with the cache off too.
- The reference is an eager PyTorch NetGraph of the same shape with synthetic weights, and scores every node. It runs a
  uniform random sample of each row's calls, interleaved with that row. A speed-up is the ratio of the two mean times.
- Java runs in its own process, after the same row in Python, so it has no speed-up of its own.
- A percentile is omitted unless five samples lie above it. `card.json` has the samples.
"""
