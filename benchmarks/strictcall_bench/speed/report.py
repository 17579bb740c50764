"""The speed benchmark's tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import mean, median

from strictcall_bench.choices import Cache, Contender, Workload
from strictcall_bench.speed.results import Measurement, Reply, Results
from strictcall_bench.tables import table

Field = Mapping[Contender, Measurement]  # all who were sent one batch, cold or cached

_DEFAULT_BLOCK = 16  # vLLM's, in tokens
_LIKE_LENGTH = 0.05  # replies whose lengths differ by a smaller share count as the same work
_COLUMNS = (
    *("tokens/s", "noise", "s/turn", "first token s", "tokens/turn", "cut", "tokens/pass"),
    *("same replies", "speed-up"),
)
_LEGEND = """\
Noise is the spread of tokens/s over the rounds, as a share of their mean. Same replies are those
that equal plain stock's, and the speed-up is stock's time on them over the contender's.
A ratio above 1 means that ours is faster. Its range sets our slowest round against the peer's
fastest, and the reverse. Ours is "behind" if even the top of that range is below 1."""


def report(results: Results) -> str:
    fields: dict[str, dict[Contender, Measurement]] = defaultdict(dict)
    for one in sorted(results.measurements, key=_order):
        fields[_label(one)][one.contender] = one
    sections = [
        results.title,
        *(_details(label, field) for label, field in fields.items()),
        *filter(None, (_kinds(label, field) for label, field in fields.items())),
        *_memory(results.memory),
        *_ratios(fields),
        _LEGEND,
        _cache_check(results),
        *results.notes,
    ]
    return "\n\n".join(sections)


def _order(one: Measurement) -> tuple[int, int, Cache, int]:
    workload, contender = list(Workload).index(one.workload), list(Contender).index(one.contender)
    return workload, one.concurrency, one.cache, contender


def _label(one: Measurement) -> str:
    return f"{one.workload}, {one.concurrency} at a time, {one.cache}"


def _tokens(replies: Iterable[Reply]) -> int:
    return sum(reply.tokens for reply in replies)


def rate(one: Measurement) -> float:
    """Tokens a second, of all requests together."""
    return _tokens(one.replies) / sum(timed.seconds for timed in one.rounds)


def _round_rates(one: Measurement) -> list[float]:
    return [_tokens(timed.replies) / timed.seconds for timed in one.rounds]


def _turn_seconds(one: Measurement) -> float:
    return mean(reply.seconds for reply in one.replies)


def _length(one: Measurement) -> float:
    return mean(reply.tokens for reply in one.replies)


def _details(label: str, field: Field) -> str:
    rows = []
    for contender, one in field.items():
        rates, replies = _round_rates(one), one.replies
        passes = _tokens(replies) - sum(timed.drafted for timed in one.rounds)
        cells = [
            f"{rate(one):.1f}",
            f"{(max(rates) - min(rates)) / mean(rates):.0%}" if len(rates) > 1 else "-",
            f"{_turn_seconds(one):.3g}",
            f"{median(reply.first_token for reply in replies):.3g}",
            f"{_length(one):.1f}",
            sum(reply.is_cut for reply in replies),
            f"{_tokens(replies) / passes:.2f}" if passes > 0 else "-",
        ]
        rows.append([contender, *cells, *_like_for_like(one, field.get(Contender.STOCK))])
    return table([label, *_COLUMNS], rows)


def _like_for_like(one: Measurement, stock: Measurement | None) -> tuple[str, str]:
    """How many replies equal stock's, and the speed-up on those, where both did the same work."""
    pairs = list(zip(one.replies, stock.replies if stock else (), strict=False))
    alike = [(a, b) for a, b in pairs if (a.text, a.calls) == (b.text, b.calls) != ("", [])]
    if not alike:
        return f"0/{len(pairs)}" if pairs else "-", "-"
    speed_up = sum(b.seconds for _, b in alike) / sum(a.seconds for a, _ in alike)
    return f"{len(alike)}/{len(pairs)}", f"{speed_up:.2f}"


def _peers(field: Field) -> list[Measurement | None]:
    """Plain stock, the faster of its n-gram modes, and the fastest of all its modes."""
    stock = [one for contender, one in field.items() if contender.is_stock]
    ngram = [one for one in stock if one.contender.unconstrained is Contender.STOCK_NGRAM]
    fastest = (max(modes, key=rate, default=None) for modes in (ngram, stock))
    return [field.get(Contender.STOCK), *fastest]


def _ratios(fields: Mapping[str, Field]) -> Iterator[str]:
    by_rate, by_turn = [], []
    for label, field in fields.items():
        ours, peers = field.get(Contender.OURS), _peers(field)
        if ours and (best := peers[-1]):
            ranges = (rate_ratio(ours, peer) if peer else "-" for peer in peers)
            by_rate.append([label, *ranges, best.contender, verdict(ours, best)])
            by_turn.append([label, *(_turn_ratio(ours, peer) if peer else "-" for peer in peers)])
    if by_rate:
        names = "stock", "n-grams", "best stock"
        yield table(["Ours to each, by seconds a turn", *names], by_turn)
        yield table(["Ours to each, by tokens/s", *names, "which is", "ours is"], by_rate)


def _range(ours: Measurement, peer: Measurement) -> tuple[float, float] | None:
    mine, theirs = _round_rates(ours), _round_rates(peer)
    if len(mine) == len(theirs) == 1:
        return None
    return min(mine) / max(theirs), max(mine) / min(theirs)


def rate_ratio(ours: Measurement, peer: Measurement) -> str:
    ratio, ends = f"{rate(ours) / rate(peer):.2f}", _range(ours, peer)
    return f"{ratio} ({ends[0]:.2f}-{ends[1]:.2f})" if ends else ratio


def verdict(ours: Measurement, best: Measurement) -> str:
    if not (ends := _range(ours, best)):
        return "-"
    return "ahead" if ends[0] > 1 else "behind" if ends[1] < 1 else "within noise"


def _turn_ratio(ours: Measurement, peer: Measurement) -> str:
    ratio, longer = _turn_seconds(peer) / _turn_seconds(ours), _length(ours) / _length(peer) - 1
    note = f" (our replies {longer:+.0%} tokens)" if abs(longer) > _LIKE_LENGTH else ""
    return f"{ratio:.2f}{note}"


def _kinds(label: str, field: Field) -> str:
    """Only at one at a time is a reply's time its own."""
    first = next(iter(field.values()))
    if first.workload is not Workload.AGENT or first.concurrency > 1:
        return ""
    rows = []
    for kind in dict.fromkeys(reply.kind for reply in first.replies):
        replies = {c: [r for r in one.replies if r.kind == kind] for c, one in field.items()}
        rates = {c: _tokens(some) / sum(r.seconds for r in some) for c, some in replies.items()}
        cells = (f"{rates[c]:.1f} ({_tokens(some) / len(some):.0f})" for c, some in replies.items())
        ours = rates.get(Contender.OURS)
        ratios = (f"{ours / rates[p.contender]:.2f}" if ours and p else "-" for p in _peers(field))
        rows.append([kind, *cells, *ratios])
    ratio_names = "ours to stock", "to n-grams", "to best"
    return table([f"{label}: tokens/s (tokens/turn)", *field, *ratio_names], rows)


def _memory(peaks: Mapping[Contender, Mapping[str, int]]) -> Iterator[str]:
    for place, base in peaks.get(Contender.STOCK, {}).items():
        used = {contender: peak.get(place, 0) for contender, peak in peaks.items()}
        rows = ([name, f"{size / 2**30:.2f}", f"{size / base:.2f}"] for name, size in used.items())
        yield table([f"Peak {place} memory", "GiB", "ratio"], rows)


def _cache_check(results: Results) -> str:
    block = results.settings.get("block_size", _DEFAULT_BLOCK)
    rows: list[Sequence[object]] = []
    for one in results.measurements:
        if wrong := sum(not _is_as_labelled(reply, one.cache, block) for reply in one.replies):
            read = sum(reply.prompt_tokens for reply in one.replies)
            share = sum(reply.cached_tokens for reply in one.replies) / read
            rows.append([_label(one), one.contender, f"{wrong}/{len(one.replies)}", f"{share:.0%}"])
    if not rows:
        return "By the servers' own usage figures, every cached prompt was a hit, and no cold one."
    header = "NOT AS LABELLED, so do not use these figures", "", "prompts", "tokens from the cache"
    return table(header, rows)


def _is_as_labelled(reply: Reply, cache: Cache, block: int) -> bool:
    """Only whole blocks are cached, and a prompt's last token is always read again."""
    if cache is Cache.COLD:
        return reply.cached_tokens == 0
    return reply.cached_tokens >= reply.prompt_tokens - block
