"""Morphometry on a resection as an Aperio scanner writes it, against the release and InstanSeg.

Each is a process of its own, in turns. Where the CPU has more than AVX2, all run again with the
rest hidden from them.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import slidemeter
from harness import ONE_THREAD, ROOT, WORK, in_turn, output_of, report

RELEASE = "31d4625"
PACKAGES = "server", "kernels", "client"


def headline(peers):
    from slides import FIELD_MM2, resection, slide_of  # which the release cannot import

    paths = slide_of(FIELD_MM2), resection()
    for name, environment, runs in _instruction_sets():

        def cost(tree, environment=environment):
            packages = ":".join(str(tree / package) for package in PACKAGES)
            return float(
                output_of(sys.executable, __file__, *paths, PYTHONPATH=packages, **environment)
            )

        ours, released = in_turn(runs, partial(cost, ROOT), partial(cost, _released()))
        report(f"{name}: from file to report", f"{ours:.3f} CPU s/mm²")
        figure = f"{ours / released:.2f}× ({released:.3f} CPU s/mm²)"
        report(f"{name}: its time against that of release 0.1.0", figure, "≤ 0.67×")
        printed = output_of(peers, ROOT / "bench/instanseg_forward.py", **ONE_THREAD, **environment)
        setting, theirs = min(
            json.loads(printed.splitlines()[-1]).items(), key=lambda each: each[1]
        )
        figure = f"{theirs / ours:.1f}× ({theirs:.1f} CPU s/mm², in {setting})"
        report(f"{name}: against InstanSeg's forward pass at its best", figure, "50×")


def _instruction_sets():
    flags = Path("/proc/cpuinfo").read_text().split()
    is_vnni = "avx512_vnni" in flags
    yield "AVX-512 VNNI" if is_vnni else "This CPU", {}, 3
    if is_vnni and "cpuid_fault" in flags:
        output_of("cc", "-shared", "-fPIC", ROOT / "bench/avx2_only.c", "-o", WORK / "avx2_only.so")
        yield "AVX2", {"LD_PRELOAD": str(WORK / "avx2_only.so")}, 1


def _released():
    if not (tree := WORK / RELEASE).exists():
        archive = subprocess.check_output(
            ["git", "archive", f"--prefix={RELEASE}/", RELEASE], cwd=ROOT
        )
        subprocess.run(["tar", "-x", "-C", WORK], input=archive, check=True)
    return tree


def _cpu_s_per_mm2(warm_up, path):
    with tempfile.TemporaryDirectory(dir=WORK) as out:
        slidemeter.score(warm_up, out=out)
        began, result = time.process_time(), slidemeter.score(path, out=out)
        return (time.process_time() - began) / result.document["quality"]["analysed_area_mm2"]


if __name__ == "__main__":
    print(_cpu_s_per_mm2(*sys.argv[1:]))
