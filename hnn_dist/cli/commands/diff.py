"""``hnn-dist diff``: what changed between two runs."""

import logging
from collections import Counter
from dataclasses import dataclass

from hnn_dist.changes import Change, diff
from hnn_dist.io.tables.lexicon import cell
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, option

log = logging.getLogger("hnn_dist")


@dataclass(frozen=True)
class Options:
    """Print the sources whose translations differ between BEFORE and AFTER, as a table with tabs.

    Each is an output folder, a lexicon or a model file.

    Example:
      hnn-dist diff en-de corrected
    """

    before: Location = option(positional=True, help="The earlier run.")
    after: Location = option(positional=True, help="The later run.")
    top_k: int = option(1, within=POSITIVE, help="Compare this many translations of each source.")


def run(options: Options) -> None:
    changes = diff(options.before, options.after, k=options.top_k)
    print("\t".join(Change._fields))
    for source, change, *lists in changes:
        print(cell(source), change, *(cell(" | ".join(each)) for each in lists), sep="\t")
    counts = Counter(each.change for each in changes)
    log.info("%s", ", ".join(f"{n:,} {kind}" for kind, n in counts.items()) or "nothing changed")
