"""What offices put on slides, and how each should read. A feature draws on an empty slide."""

import io

from lxml import etree
from pptx import Presentation
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.enum.shapes import MSO_SHAPE
from pptx.util import Cm

_AREA = Cm(1), Cm(5), Cm(22), Cm(10)
_SPACES = """xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"
xmlns:a14="http://schemas.microsoft.com/office/drawing/2010/main"
xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math" """


def run(text, style="", font=""):
    return f"<a:r><a:rPr {style}>{font}</a:rPr><a:t>{text}</a:t></a:r>"


def text_box(*paragraphs):
    def draw(slide):
        body = slide.shapes.add_textbox(*_AREA).text_frame._txBody
        body.extend(etree.fromstring(f"<a:p {_SPACES}>{each}</a:p>") for each in paragraphs)

    return draw


def numbered(text):
    rule = '<a:buAutoNum type="arabicParenR" startAt="7"/>'
    return f'<a:pPr marL="500000" indent="-500000">{rule}</a:pPr>{run(text)}'


def merged_table(slide):
    table = slide.shapes.add_table(3, 3, *_AREA).table
    for top, row in enumerate([("Region", "2025", ""), ("North", "41", "42"), ("", "43", "44")]):
        for left, text in enumerate(row):
            table.cell(top, left).text = text
    table.cell(0, 1).merge(table.cell(0, 2))
    table.cell(1, 0).merge(table.cell(2, 0))


def chart(slide):
    (data := CategoryChartData(number_format="0%")).categories = ["Faro", "Porto"]
    data.add_series("Share", (0.35, 0.65))
    chart = slide.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, *_AREA, data).chart
    chart.chart_title.text_frame.text = "Sales"
    chart.has_legend, chart.value_axis.visible = True, False
    chart.plots[0].has_data_labels = True
    chart.plots[0].data_labels.show_value = True


def group(slide):
    outer = slide.shapes.add_group_shape().shapes
    outer.add_shape(MSO_SHAPE.CHEVRON, Cm(1), Cm(12), Cm(12), Cm(3)).text = "Ship 52"
    inner = outer.add_group_shape().shapes
    inner.add_shape(MSO_SHAPE.OVAL, Cm(1), Cm(5), Cm(12), Cm(3)).text = "Pack 51"


def on_the_layout(slide):
    """It moves to a layout of its own, so that no other slide shows it."""
    (box := slide.shapes.add_textbox(*_AREA)).text = "Confidential 53"
    layout = slide.slide_layout.slide_master.slide_layouts[5]
    layout.shapes._spTree.append(box._element)
    (link,) = slide.part.rels.values()
    slide.part.rels.pop(link.rId)
    slide.part.relate_to(layout.part, link.reltype)


_ID = "{B6F15528-21DE-4FAA-801E-634DDDAF4B2B}"
_FRACTION = "<m:num><m:r><m:t>31</m:t></m:r></m:num><m:den><m:r><m:t>32</m:t></m:r></m:den>"

FEATURES = {
    "line break": (text_box(f"{run('11')}<a:br/>{run('12')}"), "11 12"),
    "field": (text_box(f'<a:fld id="{_ID}" type="own"><a:t>Order 77</a:t></a:fld>'), "Order 77"),
    "symbols": (
        text_box(
            run("\uf0b3", font='<a:sym typeface="Symbol"/>')
            + run("18 ")
            + run("£40", font='<a:latin typeface="Symbol"/>')
        ),
        "≥18 ≤40",
    ),
    "raised and struck": (
        text_box(run("10") + run("-6", 'baseline="30000"'), run("19", 'strike="sngStrike"')),
        "10⁻⁶ ~~19~~",
    ),
    "numbered items": (text_box(numbered("Order"), numbered("Pay")), "7) Order 8) Pay"),
    "equation": (text_box(f"<a14:m><m:oMath><m:f>{_FRACTION}</m:f></m:oMath></a14:m>"), "31/32"),
    "right to left": (text_box('<a:pPr rtl="1"/>' + run("السلام عليكم")), "السلام عليكم"),
    "merged cells": (merged_table, "Region,2025,2025 North,41,42 North,43,44"),
    "chart": (chart, "Chart: Sales ,Faro,Porto Share,35%,65%"),
    "groups": (group, "Pack 51 Ship 52"),
    "text of the layout": (on_the_layout, "Confidential 53"),
}


def make(*features):
    deck = Presentation()
    for draw in features:
        draw(deck.slides.add_slide(deck.slide_layouts[6]))
    deck.save(stream := io.BytesIO())
    return stream.getvalue()
