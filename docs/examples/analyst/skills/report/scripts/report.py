"""Totals a column by group, as report.png and report.xlsx: report.py TABLE.csv GROUP AMOUNT"""

import sys

import matplotlib.pyplot as plt
import pandas as pd

table, group, amount = sys.argv[1:]
totals = pd.read_csv(table).groupby(group)[amount].sum().sort_values(ascending=False)
print(totals.to_string(header=False))

axes = totals[::-1].plot.barh(color="#2f6690", title=f"{amount} by {group}", ylabel="")
axes.bar_label(axes.containers[0], fmt="{:,.0f}", padding=4)
axes.spines[["top", "right"]].set_visible(False)
plt.savefig("report.png", bbox_inches="tight")

with pd.ExcelWriter("report.xlsx", engine="openpyxl") as workbook:
    totals.to_excel(workbook, sheet_name="Totals")
    for cell in workbook.sheets["Totals"]["A"]:
        cell.data_type = "s"  # A name that starts with = stays text.
    for cell in workbook.sheets["Totals"]["B"]:
        cell.number_format = "#,##0.00"
