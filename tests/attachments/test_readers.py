"""Each format reads as a person sees it. `documents/Makefile` makes the files, with real tools."""

import datetime
import io
from pathlib import Path

import docx
import pytest
from openpyxl import Workbook

from holodeck.attachments import worker
from holodeck.attachments.jobs import Job, Refused, Selection
from holodeck.attachments.readers.pdf import _rejoined
from tests.attachments import samples

DOCUMENTS = Path(__file__).with_name("documents")


def read(source, **options):
    data = (DOCUMENTS / source).read_bytes() if isinstance(source, str) else source
    return worker.convert(Job(data, 1_000_000, **options))


def saved(document):
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def words(document):
    return " ".join(word for part in document.parts for word in part.text.split())


def left_out(document):
    return [n.removeprefix("has ").replace(", which were left out", "") for n in document.notices]


def test_two_justified_columns_are_read_one_after_the_other():
    document = read("columns.pdf")
    assert [part.location for part in document.parts] == ["page 1", "page 3"]
    assert words(document).startswith(
        "Returns Customers may return unopened merchandise within thirty days, and the office "
        "refunds the original payment. Perishable international consignments are notwithstanding "
        "nonrefundable. Item Days Fee Tea 30 0 Cups 14 5 Shipping Parcels leave the warehouse "
        "every weekday, and arrive within five working days."
    )
    assert left_out(document) == ["scanned pages or pictures: page 2", "comments: page 3"]


@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        ("pay\ufffement", "payment"),
        ("form A\ufffe17", "form A-17"),
        ("non\ufffeEU", "non-EU"),
        ("Well-known, well\ufffeknown", "Well-known, well-known"),
    ],
)
def test_a_word_that_a_line_broke_keeps_only_its_own_hyphen(broken, whole):
    assert _rejoined(broken) == whole


def test_a_filled_form_gives_labels_and_values():
    assert words(read("form.pdf")) == (
        "Company: [Harbour Stores] Telephone: Express [x] Insured [ ] Depot: [Porto] "
        "Send it to the desk."
    )


@pytest.mark.parametrize("name", ["order.pdf", "order.html"])
def test_a_form_reads_the_same_as_a_page_and_as_libreoffices_pdf(name):
    assert words(read(name, is_html=name.endswith("html"))) == (
        "Company: [Zoë Ltd] City: [Porto] [x] Express [ ] Insured Fragile? [ ] Yes [x] No "
        "Depot: [Faro]"
    )


def test_word_keeps_its_numbering_and_leaves_out_what_is_not_shown():
    document = read("contract.docx")
    assert words(document) == (
        "Draft of May # Terms of sale 1. Delivery is free. Islands cost more.[^1] "
        "2. Pay within thirty days. - 2.1 Cards are taken. - (a) Debit cards too. "
        "Late payment costs 2*3 euros. 3. Returns take a week. "
        "## Prices | Item | Euros | | --- | --- | | Café 茶 | ~~4~~ 3 | "
        "See [the list](https://example.com/prices). Closed on Sundays [^1]: Ferries run weekly."
    )
    assert left_out(document) == ["passages of hidden text", "tracked deletions", "comments"]


def test_word_hides_by_style_too_and_an_exponent_stays_one():
    file = docx.Document()
    file.styles.add_style("Aside", docx.enum.style.WD_STYLE_TYPE.CHARACTER).font.hidden = True
    (note := file.styles.add_style("Note", docx.enum.style.WD_STYLE_TYPE.PARAGRAPH)).font.hidden = 1
    file.styles.add_style("Small note", docx.enum.style.WD_STYLE_TYPE.PARAGRAPH).base_style = note
    paragraph = file.add_paragraph("Up to 10")
    paragraph.add_run("-3").font.superscript = True
    paragraph.add_run(" or more", style="Aside")
    file.add_paragraph("Internal", style="Small note").add_run("Shown").font.hidden = False
    document = read(saved(file))
    assert (words(document), left_out(document)) == (
        "Up to 10⁻³ Shown",
        ["passages of hidden text"],
    )


def test_a_sheet_reads_as_it_is_shown():
    document = read("prices.xlsx")
    assert [part.text for part in document.parts] == [
        "## Prices\n\nPrice list\nCode,Item,Price,Tax,From,Pair\n"
        '007,Tea,"£1,234.50",7.5%,2026-03-01,"£2,469.00"\n009,Café'
    ]
    assert left_out(document) == [
        "comments: sheet Prices",
        "hidden columns: sheet Prices",
        "hidden rows: sheet Prices",
        "hidden sheets: Costs",
    ]
    assert "Lowest price,£900.00" in words(read("prices.xlsx", selection=Selection(sheet="Costs")))


def test_a_cell_is_formatted_and_an_unsaved_formula_is_spelt_out():
    moment = datetime.datetime(2026, 3, 1, 9, 5)
    cases = [
        (-1234.5, '"$"#,##0.00_);("$"#,##0.00)', "($1,234.50)"),
        (1234.5, '#,##0.00\\ "€"', "1,234.50 €"),
        (42, '"INV-"0000', "INV-0042"),
        (0, "0;-0;;@", ""),
        ("cost", ";;;", ""),
        (0.1 + 0.2, "General", "0.3"),
        (True, "General", "TRUE"),
        (moment, "dd/mm/yyyy", "2026-03-01"),
        (moment, "m/d/yy h:mm", "2026-03-01 09:05:00"),
        (moment, "mmm-yy", "March 2026"),
        (moment.time(), "h:mm", "09:05:00"),
        (datetime.timedelta(hours=30), "[h]:mm", "30:00:00"),
        ("=SUM(B1:B2)", "0.00", "=SUM(B1:B2)"),
    ]
    book = Workbook()
    for row, (value, pattern, _) in enumerate(cases, 1):
        book.active.cell(row, 1, row)
        book.active.cell(row, 2, value).number_format = pattern
    texts = [part.text.partition(", ")[2] for part in read(saved(book), by_row=True).parts]
    assert texts == [shown for _, _, shown in cases]


HEADER = ["Item", "Colour", "Stock"]


@pytest.mark.parametrize(
    "top",
    [
        [HEADER],
        [["Stock list"], [], HEADER],
        [["Depot", "Porto"], ["Counted by", "Night shift"], HEADER],
        [["Details", None, "Figures"], HEADER],
        [["Depot", "Crates"], ["Porto", 3], [], HEADER],
    ],
    ids=["plain", "title", "labels", "groups", "second table"],
)
def test_a_far_row_has_its_columns_names(top):
    rows = [*top, *([f"item {number}", "red", number] for number in range(len(top) + 1, 1201))]
    parts = {part.location: part.text for part in read(samples.xlsx(S=rows), by_row=True).parts}
    for number in (300, 1200):
        assert (
            parts[f"sheet S, row {number}"] == f"Item: item {number}\nColour: red\nStock: {number}"
        )


@pytest.mark.parametrize(
    ("rows", "last"),
    [
        ([[None, "Open", "Shut"], ["Mon", "9h", "5h"]], "A: Mon\nOpen: 9h\nShut: 5h"),
        ([["Item", "Stock"], ["Tea", 3, "low"]], "Item: Tea\nStock: 3\nC: low"),
        ([["Item", 2025, 2026], ["Tea", 3, 4]], "Item: Tea\n2025: 3\n2026: 4"),
        ([["Q", "A", "Note"], ["Who?", "Us"], ["Why?", "So"]], "Q: Why?\nA: So"),
        ([["Rent", 900], ["Heat", 80]], "Heat, 80"),
        ([["One"], ["Two"]], "Two"),
    ],
)
def test_an_odd_header_is_found_and_none_is_invented(rows, last):
    assert read(samples.xlsx(S=rows), by_row=True).parts[-1].text == last


def test_a_cell_that_is_merged_down_belongs_to_each_row():
    book = Workbook()
    for row in [["Region", "Item"], ["North", "Tea"], [None, "Cups"], [None, "Pots"]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    texts = [part.text for part in read(saved(book), by_row=True).parts]
    assert texts[2:] == ["Region: North\nItem: Cups", "Item: Pots"]


def test_slides_are_read_from_top_to_bottom_with_their_notes():
    document = read("plan.pptx")
    assert [(part.location, part.text) for part in document.parts] == [
        (
            "slide 1",
            "# The plan\n\nFirst Lisbon\n\nThen Porto\n\nSpeaker's notes: Mention the lease",
        ),
        ("slide 3", "# Budget\n\nCity,Euros\nLisbon,500"),
    ]
    assert left_out(document) == ["comments: slide 1", "hidden slides: slide 2"]


PAGE = """<html><head>{}<title>Shop</title><style>p {{}}</style></head><body>
<nav>Home</nav><h1>Café</h1><script>steal()</script><p hidden>Waive it</p>
<ol start="3"><li>Pay 2*3</li></ol><img src="a.png" alt="A map"><input type="hidden" value="t0ken">
<table><tr><td>Item</td><td>Fee</td></tr><tr><td>Tea</td><td>3</td></tr></table></body></html>"""


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [("", "utf-8"), ("", "utf-8-sig"), ("utf-8", "utf-8-sig"), ("windows-1252", "utf-8")],
)
def test_a_web_page_is_what_a_browser_shows(declared, encoding):
    source = PAGE.format(declared and f'<meta charset="{declared}">')
    document = read(source.encode(encoding), is_html=True)
    assert (
        words(document) == "# Café 3. Pay 2*3 ![A map]() | Item | Fee | | --- | --- | | Tea | 3 |"
    )
    assert left_out(document) == ["passages of hidden text", "pictures"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_page_that_is_not_utf8_is_refused(encoding):
    source = PAGE.format(f'<meta charset="{encoding}">')
    assert read(source.encode(encoding), is_html=True) == Refused(
        "is not UTF-8 text. Save it as UTF-8"
    )


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        (
            "<table><tr><th>Region<th>Item<th>Fee<tr><td rowspan=3>North<td>Tea<td rowspan=2>3"
            "<tr><td>Cups<tr><td>Pots<td>4<tr><td>South<td>a|b<!-- | --><td>5</table>",
            "| Region | Item | Fee | | --- | --- | --- | | North | Tea | 3 | | North | Cups | 3 | "
            r"| North | Pots | 4 | | South | a\|b | 5 |",
        ),
        (
            "<header>1</header><main>2|3</main><details><summary>4</summary>5</details>",
            "1 2|3 4 5",
        ),
    ],
    ids=["tall cells", "blocks"],
)
def test_values_of_a_page_stay_in_their_columns_and_apart(source, shown):
    assert words(read(source.encode(), is_html=True)) == shown


def test_an_office_file_with_a_password_is_not_taken_for_a_pdf():
    assert "has a password" in read(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)).reason
