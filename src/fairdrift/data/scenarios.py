"""Which concept each client has at each step."""

import csv
import re
from pathlib import Path

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.core.errors import UserError, unknown_name

# From Figure 2 of Salazar et al., "Unveiling Group-Specific Distributed Concept Drift" (CC BY 4.0).
# A word for each client, and in it a letter for each step.
PUBLISHED = {
    "4.1": "AAAAACCCCC AAAAACCCCC AAAAACCCCC AAAAACCCAA AAAAACCCAA "
    "AABBBBBBAA AABBBBBBAA AABBBBBBAA AABBBBBBBB AABBBBBBBB",
    "4.2": "AAAAACCCAA AAAAACCCAA AAAAACCCAA AABBBCCCBB AABBBCCCBB "
    "AABBBBBBAA AABBBBBBAA AAAAAAAAAA AAAAAAAABB AAAAAAAABB",
    "4.3": "AAAAABBBAA AAAAACCCAA AABBBCCCAA AABBBCCCCC AABBBCCCCC "
    "AABBBCCCCC AACCCBBBCC AACCCBBBBB AACCCBBBBB AACCAAAABB",
    "4.4": "AADDDCCEEE AADDDCCEEE AADDDCCEEE AAEEECCDDD AAEEEBBDDD "
    "AAEEEBBDDD AAACCCAABB AAACCCAABB AAABBBAABB AAABBBDDCC",
    "4.5": "AABBBDEEBB AABBBDEEBB AABBCCEEDD AACCBBBCDD AACCEEECDD "
    "AACCEECCCC AADDBBCCCC AADDBBDDBB AAADCCDDCC AAADCCDDCC",
    "none": " ".join(["A" * 10] * 10),
}
CONCEPT_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
ZERO_FRACTION = re.compile(r"(?<=\d)([.,]0+)?(E\+0+)?$")  # as spreadsheets and NumPy write it
LARGEST_FILE = 2_000_000


def from_words(words: str) -> Array:
    """The [step, client] matrix of a scenario written like those in `PUBLISHED`."""
    return np.array([[CONCEPT_LETTERS.index(letter) for letter in w] for w in words.split()]).T


def read_scenario(name: str, concepts: int, known: dict[str, str] = PUBLISHED) -> Array:
    """The [step, client] matrix of a known scenario, or of a CSV file with a row for each step."""
    if name.lower() in known:
        return from_words(known[name.lower()])
    path = Path(name).expanduser()
    if not path.is_file():
        if path.suffix[1:].isalpha() or len(path.parts) > 1:
            raise UserError(f"There is no scenario file {name}.")
        raise unknown_name("scenario", name, known)
    if path.stat().st_size > LARGEST_FILE:
        raise UserError(f"{name} is larger than a scenario may be ({LARGEST_FILE:,} bytes).")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from error
    return _parse(name, lines, concepts)


def _parse(name: str, lines: list[str], concepts: int) -> Array:
    spellings = {
        spelling: concept
        for concept in range(concepts)
        for spelling in (str(concept), CONCEPT_LETTERS[concept])
    }
    separator = max(";\t|,", key=lambda mark: sum(mark in line for line in lines))
    steps: list[list[int]] = []
    header: list[str] = []
    for line, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
        values = [ZERO_FRACTION.sub("", cell.strip().upper()) for cell in cells]
        while values and not values[-1]:
            values.pop()
        if not values or not (steps or _has_data(values, spellings)):
            header = values or header
            continue  # an empty row, a title or a header
        for column, value in enumerate(values, 1):
            if value not in spellings:
                raise UserError(
                    f"{name}, line {line}, column {column}: {cells[column - 1]!r} is no concept. "
                    f"Use 0 to {concepts - 1} or A to {CONCEPT_LETTERS[concepts - 1]}, "
                    "with a row for each step, a column for each client, and no index column."
                )
        if steps and len(values) != len(steps[0]):
            raise UserError(
                f"{name}, line {line}: {len(values)} clients, but step 0 has {len(steps[0])}."
            )
        if not steps and len(values) > 2 and _counts_up(values):
            raise UserError(
                f"{name}, line {line} looks like a header of client numbers. "
                "Remove it, or if it is a step, write its concepts as letters."
            )
        steps.append([spellings[value] for value in values])
    if len(steps) < 2:
        raise UserError(f"{name} needs two or more rows of concepts (0 to {concepts - 1}).")
    if len(steps) > 2 and len(header) > 1 and _counts_up([str(step[0]) for step in steps]):
        raise UserError(f"{name}: the first column looks like an index of steps. Remove it.")
    return np.array(steps)


def _has_data(values: list[str], spellings: dict[str, int]) -> bool:
    return values[0] in spellings or any(value.lstrip("-").isdecimal() for value in values)


def _counts_up(values: list[str]) -> bool:
    return any(values == [str(first + n) for n in range(len(values))] for first in (0, 1))
