"""What offices put in Word files, as Word stores it, and how each should read."""

import io
import zipfile

_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006"
_DRAWING = "http://schemas.openxmlformats.org/drawingml/2006"
_SHAPE = "http://schemas.microsoft.com/office/word/2010/wordprocessingShape"
_SPACES = f"""xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"
xmlns:r="{_OFFICE}/relationships" xmlns:m="{_OFFICE}/math" xmlns:a="{_DRAWING}/main"
xmlns:wp="{_DRAWING}/wordprocessingDrawing" xmlns:wps="{_SHAPE}"
xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"
xmlns:w14="http://schemas.microsoft.com/office/word/2010/wordml"
xmlns:dgm="{_DRAWING}/diagram" xmlns:v="urn:schemas-microsoft-com:vml" """


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*pieces, style=""):
    """A piece is text, or XML."""
    runs = (piece if piece.startswith("<") else run(piece) for piece in pieces)
    return f"<w:p><w:pPr>{style}</w:pPr>{''.join(runs)}</w:p>"


def mark(element):
    return f"<w:r><w:{element}/></w:r>"


def field(code, result=None, form=""):
    data = form and f'<w:ffData><w:name w:val="box"/><w:enabled/>{form}</w:ffData>'
    saved = "" if result is None else mark('fldChar w:fldCharType="separate"') + result
    return (
        f'<w:r><w:fldChar w:fldCharType="begin">{data}</w:fldChar></w:r>'
        f'<w:r><w:instrText xml:space="preserve"> {code} </w:instrText></w:r>'
        f'{saved}<w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


def control(content, kind=""):
    return f"<w:sdt><w:sdtPr>{kind}</w:sdtPr><w:sdtContent>{content}</w:sdtContent></w:sdt>"


def item(text, depth=0):
    numbering = f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="1"/></w:numPr>'
    return paragraph(text, style=numbering)


def cell(text, merge=""):
    content = f"{text}<w:p/>" if text.startswith("<") else paragraph(text)
    return f"<w:tc><w:tcPr>{merge}</w:tcPr>{content}</w:tc>"


def table(width, *rows):
    grid = '<w:gridCol w:w="1500"/>' * width
    lines = "".join(f"<w:tr>{''.join(row)}</w:tr>" for row in rows)
    return f"<w:tbl><w:tblGrid>{grid}</w:tblGrid>{lines}</w:tbl>"


def term(tag, *content):
    inner = (each if each.startswith("<") else f"<m:r><m:t>{each}</m:t></m:r>" for each in content)
    return f"<m:{tag}>{''.join(inner)}</m:{tag}>"


def old_box(text):
    return (
        '<w:pict><v:shape style="width:200pt;height:30pt"><v:textbox>'
        f"<w:txbxContent>{paragraph(text)}</w:txbxContent></v:textbox></v:shape></w:pict>"
    )


def box(text):
    """Word saves it twice, the second time for older programs."""
    size = 'cx="2500000" cy="400000"'
    return f"""<w:r><mc:AlternateContent><mc:Choice Requires="wps"><w:drawing><wp:inline>
    <wp:extent {size}/><wp:docPr id="1" name="Box"/><a:graphic><a:graphicData uri="{_SHAPE}">
    <wps:wsp><wps:cNvSpPr txBox="1"/><wps:spPr><a:xfrm><a:off x="0" y="0"/><a:ext {size}/></a:xfrm>
    <a:prstGeom prst="rect"/></wps:spPr><wps:txbx><w:txbxContent>{paragraph(text)}</w:txbxContent>
    </wps:txbx><wps:bodyPr/></wps:wsp></a:graphicData></a:graphic></wp:inline></w:drawing>
    </mc:Choice><mc:Fallback>{old_box(text)}</mc:Fallback></mc:AlternateContent></w:r>"""


_RAISED, _LOWERED = '<w:vertAlign w:val="superscript"/>', '<w:vertAlign w:val="subscript"/>'
_WIDE, _TALL = '<w:gridSpan w:val="2"/>', '<w:vMerge w:val="restart"/>'
_CHANGE = 'w:id="9" w:author="A"'
_CHOICES = '<w:listEntry w:val="Faro"/><w:listEntry w:val="Porto"/>'
_DIAGRAM = f"""<w:drawing><wp:inline><wp:extent cx="2500000" cy="400000"/>
<wp:docPr id="2" name="Steps"/><a:graphic><a:graphicData uri="{_DRAWING}/diagram">
<dgm:relIds r:dm="diagramData"/></a:graphicData></a:graphic></wp:inline></w:drawing>"""
_STEPS = "".join(
    f'<dgm:pt modelId="{id}"><dgm:t><a:p><a:r><a:t>{text}</a:t></a:r></a:p></dgm:t></dgm:pt>'
    for id, text in enumerate(["Pick 91", "Ship 92"])
)

FEATURES = {
    "non-breaking hyphen": (paragraph("3", mark("noBreakHyphen"), "5 days"), "3-5 days"),
    "soft hyphen": (paragraph("de", mark("softHyphen"), "livery"), "delivery"),
    "tabs and breaks": (
        paragraph("11", mark("tab"), "12", mark("br"), "13", mark("cr"), "14"),
        "11 12 13 14",
    ),
    "aligned tab": (
        paragraph("15 ", mark('ptab w:relativeTo="margin" w:alignment="right" w:leader="none"'))
        + paragraph("16"),
        "15 16",
    ),
    "symbols": (
        paragraph(
            *(mark('sym w:font="Symbol" w:char="F0B3"'), "18 "),
            *(mark('sym w:font="Wingdings" w:char="F0FC"'), " "),
            run("£40", '<w:rFonts w:ascii="Symbol" w:hAnsi="Symbol"/>'),
        ),
        "≥18 ✓ ≤40",
    ),
    "raised and lowered": (
        paragraph("10", run("-6", _RAISED), " CO", run("2", _LOWERED), " 21", run("st", _RAISED)),
        "10⁻⁶ CO₂ 21st",
    ),
    "fields": (
        paragraph(
            *(field("MERGEFIELD Customer", run("Harbour")), " "),
            f'<w:fldSimple w:instr="DOCPROPERTY Order">{run("7731")}</w:fldSimple>',
        ),
        "Harbour 7731",
    ),
    "a field in a field": (
        paragraph(
            mark('fldChar w:fldCharType="begin"'),
            '<w:r><w:instrText xml:space="preserve"> QUOTE </w:instrText></w:r>',
            field("MERGEFIELD Rank", run("inner")),
            *(mark('fldChar w:fldCharType="separate"'), "outer"),
            mark('fldChar w:fldCharType="end"'),
        ),
        "outer",
    ),
    "fields that save no result": (
        paragraph(field("MACROBUTTON NoMacro Sign here"), " ", field(r'SYMBOL 177 \f "Symbol"')),
        "Sign here ±",
    ),
    "old form": (
        paragraph(
            *(field("FORMCHECKBOX", form="<w:checkBox><w:checked/></w:checkBox>"), "Express "),
            field("FORMCHECKBOX", form='<w:checkBox><w:default w:val="0"/></w:checkBox>'),
            *("Insured ", field("FORMTEXT", run("Lisbon"), "<w:textInput/>"), " "),
            field("FORMDROPDOWN", form=f'<w:ddList><w:result w:val="1"/>{_CHOICES}</w:ddList>'),
        ),
        "[x] Express [ ] Insured Lisbon [Porto]",
    ),
    "content controls": (
        control(paragraph("Signed ", control(run("Braga"), "<w:text/>")))
        + paragraph(control(run("☒"), '<w14:checkbox><w14:checked w14:val="1"/></w14:checkbox>')),
        "Signed Braga ☒",
    ),
    "wrappers": (
        paragraph(
            f'<w:smartTag w:element="City">{run("Evora ")}</w:smartTag>',
            f'<w:customXml w:element="Sum">{run("880 ")}</w:customXml>',
            f'<w:hyperlink w:anchor="top">{run("above")}</w:hyperlink>',
        ),
        "Evora 880 above",
    ),
    "tracked changes": (
        paragraph(
            f"<w:ins {_CHANGE}>{run('added ')}</w:ins>",
            f"<w:moveTo {_CHANGE}>{run('moved')}</w:moveTo>",
        ),
        "added moved",
    ),
    "text boxes": (
        paragraph("Anchor ", box("Boxed 61")) + paragraph(f"<w:r>{old_box('Framed 62')}</w:r>"),
        "Anchor Boxed 61 Framed 62",
    ),
    "notes": (
        paragraph("Fee 70 ", mark('footnoteReference w:id="2"'))
        + paragraph("Term ", mark('endnoteReference w:id="2"')),
        "Fee 70 [^1] Term [^2] [^1]: Waived until 2027 [^2]: Renewed yearly",
    ),
    "numbered clauses": (
        item("Scope") + item("Goods", 1) + item("Loose", 2) + item("Packed", 2) + item("Price"),
        "4. Scope - 4.1 Goods - (a) Loose - (b) Packed 5. Price",
    ),
    "equations": (
        paragraph(
            term("oMath", "2", term("f", term("num", "a+31"), term("den", "32"))),
            " and ",
            term("oMath", term("sSup", term("e", "x"), term("sup", "33"))),
        )
        + paragraph(term("oMathPara", term("oMath", term("rad", term("deg"), term("e", "34"))))),
        "2 (a+31)/32 and x^33 √34",
    ),
    "merged cells": (
        table(
            4,
            [cell("Region"), cell("Item"), cell("2025", _WIDE)],
            [cell("North", _TALL), cell("Tea"), cell("41"), cell("42")],
            [cell("", "<w:vMerge/>"), control(cell("Cups")), cell("43"), cell("44")],
        )
        + "<w:p/>",
        "| Region | Item | 2025 | 2025 | | --- | --- | --- | --- | "
        "| North | Tea | 41 | 42 | | North | Cups | 43 | 44 |",
    ),
    "a table in a table": (
        table(2, [cell("Sizes"), cell(table(1, [cell("45")], [cell("46")]))]) + "<w:p/>",
        r"| Sizes | \| 45 \| \| --- \| \| 46 \| | | --- | --- |",
    ),
    "right to left": (
        paragraph(run("السلام عليكم 51", "<w:rtl/>"), style="<w:bidi/>")
        + paragraph(f'<w:dir w:val="rtl">{run("שלום עולם", "<w:rtl/>")}</w:dir>'),
        "السلام عليكم 51 שלום עולם",
    ),
    "a reading above a word": (
        paragraph(
            f"<w:r><w:ruby><w:rubyPr/><w:rt>{run('kyo')}</w:rt>"
            f"<w:rubyBase>{run('Capital')}</w:rubyBase></w:ruby></w:r>"
        ),
        "Capital(kyo)",
    ),
    "diagram": (paragraph(f"<w:r>{_DIAGRAM}</w:r>"), "Pick 91 Ship 92"),
    "header and footer": (
        '<w:sectPr><w:headerReference w:type="default" r:id="header"/>'
        '<w:footerReference w:type="default" r:id="footer"/></w:sectPr>',
        "Draft 81 Registered 82",
    ),
}

_LEVELS = [(4, "decimal", "%1."), (1, "decimal", "%1.%2"), (1, "lowerLetter", "(%3)")]
_NUMBERING = "".join(
    f'<w:lvl w:ilvl="{depth}"><w:start w:val="{start}"/><w:numFmt w:val="{style}"/>'
    f'<w:lvlText w:val="{label}"/></w:lvl>'
    for depth, (start, style, label) in enumerate(_LEVELS)
)


def _notes(kind, text):
    rules = (
        f'<w:{kind} w:type="{rule}" w:id="{id}">{paragraph(mark(rule))}</w:{kind}>'
        for id, rule in enumerate(("separator", "continuationSeparator"))
    )
    note = paragraph(mark(f"{kind}Ref"), f" {text}")
    return f"w:{kind}s", f'{"".join(rules)}<w:{kind} w:id="2">{note}</w:{kind}>'


def make(*features):
    body = "".join(features)
    parts = {
        "document": ("w:document", f"<w:body>{body}</w:body>"),
        "footnotes": _notes("footnote", "Waived until 2027"),
        "endnotes": _notes("endnote", "Renewed yearly"),
        "diagramData": ("dgm:dataModel", f"<dgm:ptLst>{_STEPS}</dgm:ptLst>"),
        "numbering": (
            "w:numbering",
            f'<w:abstractNum w:abstractNumId="0">{_NUMBERING}</w:abstractNum>'
            '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>',
        ),
    }
    if "headerReference" in body:
        parts["header"] = "w:hdr", paragraph("Draft 81")
        parts["footer"] = "w:ftr", paragraph("Registered 82")
    package = "http://schemas.openxmlformats.org/package/2006"

    def links(targets):
        each = (
            f'<Relationship Id="{kind}" Type="{_OFFICE}/relationships/{kind}" Target="{to}.xml"/>'
            for kind, to in targets.items()
        )
        return f'<Relationships xmlns="{package}/relationships">{"".join(each)}</Relationships>'

    types = "".join(
        f'<Override PartName="/word/{name}.xml" ContentType="application/vnd.openxmlformats-'
        f'officedocument.wordprocessingml.{name.replace("document", "document.main")}+xml"/>'
        for name in parts
    )
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as file:
        file.writestr(
            "[Content_Types].xml",
            f'<Types xmlns="{package}/content-types"><Default Extension="rels" ContentType='
            f'"application/vnd.openxmlformats-package.relationships+xml"/>{types}</Types>',
        )
        file.writestr("_rels/.rels", links({"officeDocument": "word/document"}))
        others = {name: name for name in parts if name != "document"}
        file.writestr("word/_rels/document.xml.rels", links(others))
        for name, (root, content) in parts.items():
            file.writestr(f"word/{name}.xml", f"<{root} {_SPACES}>{content}</{root}>")
    return stream.getvalue()
