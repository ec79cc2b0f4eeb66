"""What offices put in workbooks, and how each should read. A feature fills an empty sheet."""

import io

from xlsxwriter import Workbook


def write(sheet, *rows):
    for number, row in enumerate(rows):
        sheet.write_row(number, 0, row)


def merged_cells(book, sheet):
    write(sheet, [], ["Region", "Q1", "Q2", "Q1", "Q2"], [None, 11, 12, 13, 14], [None, 15])
    sheet.merge_range("B1:C1", "2025")
    sheet.merge_range("D1:E1", "2026")
    sheet.merge_range("A3:A4", "North")


def number_formats(book, sheet):
    cases = [(0.075, "0.0%"), (7, "000"), (2500000, '0.0,," million"'), (1.75, "# ?/?")]
    cases += [(5551234, "000-0000"), ("Lot", '@" sold"'), (-42, '0" CR";0" DR"')]
    for row, (value, pattern) in enumerate(cases):
        sheet.write(row, 0, value, book.add_format({"num_format": pattern}))


def formulas(book, sheet):
    sheet.write_formula("A1", "=20+1", None, 21)
    sheet.write_formula("A2", '="Net "&22', None, "Net 22")
    sheet.write_formula("A3", "=1/0", None, "#DIV/0!")
    sheet.write_array_formula("A4:A4", "{=SUM(A1*3)}", None, 63)


def fonts_within_a_cell(book, sheet):
    sheet.write_rich_string("A1", "10", book.add_format({"font_script": 1}), "-6")
    sheet.write_rich_string("A2", "Mass ", book.add_format({"font_name": "Symbol"}), "£40")
    sheet.write_row("A4", ["Withdrawn", 19], book.add_format({"font_strikeout": True}))
    sheet.write("A3", "two\r\nlines", book.add_format({"text_wrap": True}))


def filtered(book, sheet):
    write(sheet, ["City", "Crates"], ["Faro", 31], ["Porto", 32])
    sheet.autofilter("A1:B3")
    sheet.filter_column_list("A", ["Porto"])
    sheet.set_row(1, options={"hidden": True})


def table_with_a_total(book, sheet):
    columns = [
        {"header": "Depot", "total_string": "Total"},
        {"header": "Vans", "total_function": "sum", "total_value": 67},
    ]
    rows = [["Braga", 33], ["Evora", 34]]
    sheet.add_table("A1:B4", {"columns": columns, "data": rows, "total_row": True})


def text_box(book, sheet):
    sheet.write("A1", "Rates")
    sheet.insert_textbox("A3", "Valid for 51 days")


def chart(book, sheet):
    write(sheet, ["Tea", 61], ["Cups", 62])
    cells = [[sheet.name, 0, column, 1, column] for column in (0, 1)]
    (chart := book.add_chart({"type": "column"})).set_y_axis({"visible": False})
    chart.add_series({"name": "Sold", "categories": cells[0], "values": cells[1]})
    chart.set_title({"name": "Spring"})
    chart.set_size({"width": 300})
    sheet.insert_chart("A4", chart)


def header_and_footer(book, sheet):
    sheet.write("A1", "Stock")
    sheet.set_header('&L&"Arial,Bold"&14Smith && Sons&RDraft 71')
    sheet.set_footer("&CIn thousands")


def right_to_left(book, sheet):
    sheet.right_to_left()
    write(sheet, ["السلام", 81], ["שלום", 82])


FEATURES = {
    fill.__name__.replace("_", " "): (fill, text)
    for fill, text in {
        merged_cells: ",2025,2025,2026,2026 Region,Q1,Q2,Q1,Q2 North,11,12,13,14 North,15",
        number_formats: "7.5% 007 2.5 million 1 3/4 555-1234 Lot sold 42 DR",
        formulas: "21 Net 22 #DIV/0! 63",
        fonts_within_a_cell: '10⁻⁶ Mass ≤40 "two lines" ~~Withdrawn~~,~~19~~',
        filtered: "City,Crates Faro,31 Porto,32",
        table_with_a_total: "Depot,Vans Braga,33 Evora,34 Total,67",
        text_box: "Rates Valid for 51 days",
        chart: "Tea,61 Cups,62 Chart: Spring ,Tea,Cups Sold,61,62",
        header_and_footer: "Stock Smith & Sons Draft 71 In thousands",
        right_to_left: "السلام,81 שלום,82",
    }.items()
}


def make(*features):
    with Workbook(stream := io.BytesIO(), {"in_memory": True}) as book:
        for fill in features:
            (sheet := book.add_worksheet()).set_column("A:B", 16)
            fill(book, sheet)
    return stream.getvalue()
