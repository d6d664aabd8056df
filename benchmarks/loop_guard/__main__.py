"""The loop guard's false alarms, catches and cost, beside other rules."""

import argparse

from benchmarks import workloads

# isort: split
from transformers import AutoTokenizer

from benchmarks.loop_guard import cost, files, report, rules, samples


def on_built_in_replies(plot):
    all_rules = rules.all_rules(workloads.tokenizer())
    ordinary, loops = samples.to_leave_alone(), samples.to_catch()
    print("Files:", ", ".join(f"{len(of)} {kind}" for kind, of in files.ordinary_files().items()))
    alarms, catches = report.judge(ordinary, all_rules), report.judge(loops, all_rules)
    report.print_table("Should be left alone", alarms, report.false_alarms)
    report.print_table("Should be caught", catches, report.catches)

    on_files, on_runaways = alarms["Ordinary files"], catches["SmolLM2's runaways"]
    cut = zip(ordinary["Ordinary files"], on_files["Loop guard"], strict=True)
    print("\nFiles that the guard cuts:", [file.name for file, at in cut if at])
    runaways = list(zip(loops["SmolLM2's runaways"], on_runaways["Loop guard"], strict=True))
    print("Runaways that it misses:", [reply.name for reply, at in runaways if not at])
    limit = len(runaways[0][0].ids)
    saved = sum(limit - at for _, at in runaways if at) / (limit * len(runaways))
    print(f"It saves {saved:.0%} of the runaways' tokens.\n")
    if plot:
        report.plot(on_files, on_runaways, limit, plot)


def on_own_replies(file, tokenizer):
    if not (groups := samples.logged(file, tokenizer)):
        raise SystemExit(f"{file.name} holds no replies")
    verdicts = report.judge(groups, rules.all_rules(tokenizer))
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
    print("vLLM's detector:", "the real one" if rules.HAS_VLLM else "a stand-in; vLLM is missing")
    if options.replies:
        on_own_replies(options.replies, AutoTokenizer.from_pretrained(options.tokenizer))
    else:
        if options.only != "cost":
            on_built_in_replies(options.plot)
        if options.only != "accuracy":
            cost.print_cost()
