"""The manual's samples run as written and print what it shows, and its links lead somewhere.

With REMAKE_DOCS set, as by `make samples`, the pages' `output` blocks and images are rewritten.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

import glmkit as gk
from glmkit.cli import main

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
REMAKE = bool(os.environ.get("REMAKE_DOCS"))

FENCE = re.compile(r"^```(?P<language>\w*)\n(?P<body>.*?)^```$", re.S | re.M)
# A synopsis, with its placeholders, or a line that needs a shell.
NOT_A_COMMAND = re.compile(r"\b(DATA|MODEL|FORMULA)\b| [|<>] ")
# The file that shell samples may read without making it first.
CLAIMS = "claims,age,plan,years\n" + "".join(
    f"{k * k % 7},{20 + k},{['basic', 'plus'][k % 2]},{1 + k % 3 / 2}\n" for k in range(40)
)


def read(page):
    return page.read_text("utf-8")


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    ours = (line for line in lines if line.startswith("glmkit ") and not NOT_A_COMMAND.search(line))
    return [shlex.split(line, comments=True)[1:] for line in ours]


def has_samples(page):
    blocks = FENCE.findall(read(page))
    return any(kind == "python" or (kind == "sh" and commands(body)) for kind, body in blocks)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(has_samples, PAGES)), ids=lambda page: page.name)
def test_samples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")  # pandas folds a frame to the terminal's width
    Path("claims.csv").write_text(CLAIMS)
    names, printed = {"__name__": "sample"}, []

    def run(block):
        if block["language"] == "output":
            lines = printed[-1].splitlines()
            return "```output\n" + "".join(f"{line.rstrip()}\n" for line in lines) + "```"
        if block["language"] == "python":
            above = "\n" * block.string.count("\n", 0, block.start("body"))  # for tracebacks
            exec(compile(above + block["body"], page, "exec"), names)
        elif block["language"] == "sh":
            for arguments in commands(block["body"]):
                assert main(arguments) == 0, shlex.join(arguments)
        printed.append(capsys.readouterr().out)
        return block[0]

    fresh = FENCE.sub(run, read(page))
    assert any(printed)
    if REMAKE:
        page.write_text(fresh, "utf-8")
        for image in tmp_path.glob("*.png"):
            if f"images/{image.name})" in fresh:
                shutil.copy(image, DOCS / "images")
    assert fresh == read(page), "Run `make samples`, and see that the text around is still true."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", read(page)))
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_menu_has_every_page():
    listed = re.findall(r"[\w-]+\.md$", read(ROOT / "mkdocs.yml"), re.M)
    assert sorted(listed) == sorted(page.name for page in DOCS.glob("*.md"))


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: glmkit\.(\w+)", read(DOCS / "reference.md"), re.M)
    assert not set(gk.__all__) - set(listed)
