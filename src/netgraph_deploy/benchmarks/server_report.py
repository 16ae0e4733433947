"""The comparison of two servers, as text for a terminal and for a card."""

from netgraph_deploy.benchmarks.records import ServerComparison, format_batch, format_repeats
from netgraph_deploy.reporting.markdown import escape_markdown, format_table

_HEADER = ("Workload", "Server", "States per request", "Clients", "Requests", "Mean ms", "p50", "p99", "States/s")


def format_server_headlines(servers: ServerComparison) -> list[str]:
    """One sentence per trace. It has no user text, so it is valid as Markdown too."""
    lines = []
    for name, summary in servers["workloads"].items():
        ratios = " and ".join(
            f"{row['ratio_to_other']:.1f}x with {row['clients']} client{'s' * (row['clients'] > 1)}"
            for row in servers["rows"]
            if row["workload"] == name
        )
        lines.append(
            f"{name.capitalize()} trace, netgraph serve against the other server, both scoring every node: "
            f"{ratios}; {format_repeats(summary)}."
        )
    return lines


def create_server_table(servers: ServerComparison) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. The first two columns are text."""
    lines = []
    for row in servers["rows"]:
        for name, timing, ratio in (
            ("netgraph serve", row["timing"], f"{row['ratio_to_other']:.1f}x"),
            ("other", row["other_timing"], ""),
        ):
            counts = format_batch(row["batch"]), str(row["clients"]), f"{timing['calls']:,}"
            times = (
                "-" if ms is None else f"{ms:.2f}" for ms in (timing["mean_ms"], timing["p50_ms"], timing["p99_ms"])
            )
            lines.append([row["workload"], name, *counts, *times, f"{timing['states_per_second']:,.0f}", ratio])
    return [*_HEADER, "Speed-up"], lines


def format_score_difference(servers: ServerComparison) -> str:
    difference = max(row["max_score_difference"] for row in servers["rows"])
    return f"The two servers' scores differ by at most {difference:.2g}."


def format_server_section(servers: ServerComparison) -> str:
    is_binary = servers["rows"][0]["is_binary"]
    protocol = "MageZero's binary protocol, with `node_hash`" if is_binary else "DraftZero's protocol of lists"
    return f"""## Against another server

{format_table(*create_server_table(servers), text_columns=2)}

The other server was {escape_markdown(servers["url"])}, and both received the same bytes, in {protocol}.
Both scored every node of every state. {format_score_difference(servers)}

- `netgraph serve` is a new process with its default workers and cache, on the clients' machine.
- The trace is cut into consecutive passes, which alternate between the client counts. Each pass goes to both servers in
  turn, and they take turns to be first. No request is sent twice, so both caches have seen the same states.
- The first 5% of the requests warm both up, untimed. `node_hash` has a new seed in each run, so a cache keyed by it
  starts empty. A server that caches by a state's content must be restarted before a run.
- A time is a round trip on an open connection, without encoding or decoding. Each client has one request in flight. A
  speed-up is the ratio of the states per second.
"""
