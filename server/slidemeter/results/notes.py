"""Notes: what a reader of the scores should know. Programs go by a note's code, never its text."""

import re

from msgspec import Struct

# No tumour was marked. The terminal and the page each add how it is marked there.
UNMARKED = "unmarked"
# Notes on the input itself have codes that begin so. No edit in review changes them.
OF_INPUT = "input."
SCALE_OVERRULED = "input.scale_overruled"
OWN_SCALE_KEPT = "input.own_scale_kept"
REGIONS_FILE_NOTE = "input.regions_file"
OUTLINES_FILE_NOTE = "input.outlines_file"
ARTEFACTS_UNCHECKED = "input.artefacts_unchecked"
NO_ICC_PROFILE = "input.no_icc_profile"
LIGHT_CORRECTED = "input.light_corrected"
DARK_SURROUND = "input.dark_surround"
STAIN_STATED = "input.stain_stated"
UNCODED = "uncoded"


class Note(Struct, frozen=True):
    """A pathologist and the LIS read `text`, so it names no command-line option."""

    code: str
    text: str


# Version 0.1.0 wrote notes without codes. Each row is a sentence of that version, its code, and
# the text that replaces it where it gave advice on the command line.
_RELEASED = (
    (r"To score a tumour, outline it in QuPath.*", UNMARKED, "No tumour was marked."),
    (r"(In situ carcinoma .*?\.) To leave them out.*", UNMARKED, r"\1"),
    (r"--mpp (\S+) (overrules .*)", SCALE_OVERRULED, r"The given scale of \1 µm/px \2"),
    (r"Artefacts were not looked for, .*", ARTEFACTS_UNCHECKED, r"\g<0>"),
    (r"'.*' has no ICC profile, so none was applied\.", NO_ICC_PROFILE, r"\g<0>"),
    (r"\d+ annotation\(s\) with no area, .*", REGIONS_FILE_NOTE, r"\g<0>"),
    (r"(Areas classed Ignore|Regions of several classes) are .*", REGIONS_FILE_NOTE, r"\g<0>"),
    (r"\d+% of region '.*' lies outside the image\.", REGIONS_FILE_NOTE, r"\g<0>"),
)


def released_note(text: str) -> Note:
    """A note that was stored as plain text."""
    for sentence, code, replacement in _RELEASED:
        if found := re.fullmatch(sentence, text):
            return Note(code, found.expand(replacement))
    return Note(UNCODED, text)
