"""The rules' verdicts as tables and a plot."""

from statistics import median

from rich.console import Console
from rich.progress import track


def judge(groups, rules):
    """For each group and rule, where the rule acted in each sample."""
    verdicts = {label: {name: [] for name in rules} for label in groups}
    work = [(label, sample) for label, samples in groups.items() for sample in samples]
    console = Console(stderr=True)
    shown = {"console": console, "transient": True, "disable": not console.is_terminal}
    for label, sample in track(work, "Judging", **shown):
        for name, rule in rules.items():
            verdicts[label][name].append(rule(sample))
    return verdicts


def share(places):
    return 100 * sum(place is not None for place in places) / len(places)


def false_alarms(places):
    return f"{share(places):.1f}%" if 0 < share(places) < 10 else f"{share(places):.0f}%"


def catches(places):
    acted = [place for place in places if place is not None]
    return f"{false_alarms(places)} at {median(acted):,.0f}" if acted else "0%"


def print_table(heading, verdicts, cell):
    rules = next(iter(verdicts.values()))
    print(f"\n| {heading} | Part | Count | {' | '.join(rules)} |")
    print(f"|---|---|{'--:|' * (len(rules) + 1)}")
    for label, by_rule in verdicts.items():
        count = len(by_rule["Loop guard"])
        print(f"| {' | '.join(label)} | {count:,} | {' | '.join(map(cell, by_rule.values()))} |")


def plot(right_replies, runaways, limit, path):
    from matplotlib import pyplot

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.9), layout="constrained")
    for number, name in enumerate(right_replies):
        bar = left.barh(name, share(right_replies[name]), color=f"C{number}")
        left.bar_label(bar, [false_alarms(right_replies[name])], padding=3)
        acted = sorted(place for place in runaways[name] if place is not None)
        shares = [100 * count / len(runaways[name]) for count in range(len(acted) + 1)]
        style = {"where": "post", "linewidth": 3 if number == 0 else 1.2, "label": name}
        right.step([0, *acted, limit], [*shares, shares[-1]], **style)
    left.set(title="Repetitive right answers that are cut", xlabel="%", xlim=(0, 110))
    left.invert_yaxis()
    right.set(title="Runaway answers that are ended", xlabel="Generated tokens", ylabel="%")
    right.set(xlim=(0, limit), ylim=(0, 101))
    right.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=len(right_replies))
    figure.savefig(path, dpi=100)
