"""An estimate, laid out for a terminal."""

from fieldlens.cli.table import print_table
from fieldlens.jobs.estimate import Estimate
from fieldlens.jobs.sheets import PATCHES


def print_estimate(result: Estimate, precision: float) -> None:
    print(f"detector: {result.detected:,.0f}, unchecked")
    print(f"checked:  {result.checked} of {result.patches:,} patches")
    if result.total is not None:
        print(f"visible:  {result.total:,.0f} (95%: {result.low:,.0f} to {result.high:,.0f})")
    if result.harvest:
        print("yield:    {:,.0f} (95%: {:,.0f} to {:,.0f})".format(*result.harvest))
    if result.sheet:
        print(f"next:     in each picture of {result.sheet.parent / PATCHES}, count the objects")
        print(f"          whose centres are in the frame. Write that in {result.sheet},")
        print("          and repeat the command")
    elif result.more_patches:
        print(
            f"next:     about {result.more_patches} more would give {precision:.0%} either way: "
            f"add --patches {result.checked + result.more_patches}"
        )
    if len(result.folders) > 1:
        print_table(
            ["folder", "visible", "low", "high"],
            ([name, *(f"{n:,.0f}" for n in own)] for name, own in result.folders.items()),
        )
