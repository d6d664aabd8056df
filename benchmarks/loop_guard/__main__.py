"""The loop guard's false alarms, catches and cost, beside other rules."""

import argparse
from importlib.metadata import version
from importlib.util import find_spec

from benchmarks import workloads

# isort: split
from transformers import AutoTokenizer

from benchmarks.loop_guard import cost, files, report, rules, samples


def on_built_in_replies(plot):
    all_rules = rules.all_rules()
    right, loops = samples.to_leave_alone(), samples.to_catch()
    print("Files:", ", ".join(f"{len(of)} {kind}" for kind, of in files.ordinary_files().items()))
    alarms, catches = report.judge(right, all_rules), report.judge(loops, all_rules)
    report.print_table("Should be left alone", alarms, report.false_alarms)
    report.print_table("Should be caught", catches, report.catches)

    print()
    for label, group in right.items():
        places = zip(group, alarms[label]["Loop guard"], strict=True)
        if (cut := [it.name for it, at in places if at]) and len(cut) < 20:
            print(f"{', '.join(label)}: the guard acts on", cut)
    for label, group in loops.items():
        places = zip(group, catches[label]["Loop guard"], strict=True)
        late = [it.name for it, at in places if it.name and (not at or at > (it.within or at))]
        if late:
            print(f"{', '.join(label)}: the guard misses, or is late for,", late)
    if plot:
        runaways = "SmolLM2's runaways", "Answer"
        limit = max(len(sample.ids) for sample in loops[runaways])
        report.plot(alarms["Repetitive right replies", "Answer"], catches[runaways], limit, plot)


def on_own_replies(file, tokenizer):
    if not (groups := samples.logged(file, tokenizer)):
        raise SystemExit(f"{file.name} holds no replies")
    verdicts = report.judge(groups, rules.all_rules())
    report.print_table("Your replies", verdicts, report.catches)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.loop_guard", description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "cost"])
    parser.add_argument("--plot", help="the picture to write")
    parser.add_argument("--replies", type=argparse.FileType("rb"), help="judge this log instead")
    parser.add_argument("--tokenizer", help="the tokenizer of --replies")
    options = parser.parse_args()
    if bool(options.replies) != bool(options.tokenizer):
        parser.error("--replies and --tokenizer go together")
    print(workloads.hardware())
    for peer in ("vllm", "exllamav3"):
        print(peer, version(peer) if find_spec(peer) else "is not installed, and is left out")
    if options.replies:
        on_own_replies(options.replies, AutoTokenizer.from_pretrained(options.tokenizer))
    else:
        if options.only != "cost":
            on_built_in_replies(options.plot)
        if options.only != "accuracy":
            cost.print_cost()
