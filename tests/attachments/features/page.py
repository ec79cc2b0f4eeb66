"""What offices put in web pages, and how each should read."""

FEATURES = {
    "entities": ("<p>3&#8209;5 days, de&shy;livery, &euro;</p>", "3\u20115 days, delivery, €"),
    "breaks": ("<p>11<br>12</p><div>13</div><address>14</address><hr>15", "11 12 13 14 --- 15"),
    "raised and struck": ("<p>10<sup>-6</sup> <s>19</s></p>", "10<sup>-6</sup> ~~19~~"),
    "lists": (
        '<ol type="i" start="4"><li>Order<li value="9">Pay</ol><dl><dt>Term<dd>Meaning</dl>',
        "iv. Order ix. Pay Term : Meaning",
    ),
    "form": (
        '<form><fieldset><legend>Buyer </legend><label>Name <input value="Harbour"></label> '
        "<select><option>Faro<option selected>Porto</select> <textarea>Ring twice</textarea> "
        '<input type="checkbox" checked> Express <input type="submit" value="Send"></fieldset>'
        "</form>",
        "Buyer Name [Harbour] [Porto] Ring twice [x] Express [Send]",
    ),
    "merged cells": (
        "<table><caption>Fees</caption><tr><th rowspan=2>Region<th colspan=2>2025<tr><th>Q1<th>Q2"
        "<tr><td rowspan=2>North<td>41<td>42<tr><td>43<td>44</table>",
        "Fees | Region | 2025 | 2025 | | --- | --- | --- | | Region | Q1 | Q2 | "
        "| North | 41 | 42 | | North | 43 | 44 |",
    ),
    "blocks in a cell": (
        "<table><tr><td><p>45</p><p>46</p><td><ul><li>47<li>48</ul><td>49<br>50</table>",
        "| 45 46 | - 47 - 48 | 49 50 | | --- | --- | --- |",
    ),
    "a table that only arranges": (
        '<table><tr><td><h2>Offer</h2><table role="presentation"><tr><td>51<td>52</table></table>',
        "## Offer 51 52",
    ),
    "equation": (
        "<p><math><mfrac><mrow><mi>a</mi> <mo>+</mo> <mn>31</mn></mrow> <mn>32</mn></mfrac></math>",
        "(a+31)/32",
    ),
    "right to left": ('<p dir="rtl">السلام عليكم <bdi>שלום</bdi></p>', "السلام عليكم שלום"),
    "folded text": ("<details><summary>Why </summary>Because 61</details>", "Why Because 61"),
    "a figure": ("<figure><figcaption>Map 62</figcaption></figure>", "Map 62"),
    "a list from Word": (
        "<p><![if !supportLists]><span>63. </span><![endif]>Sign<o:p></o:p></p>",
        "63. Sign",
    ),
    "a menu": ("<nav><p>Home Prices</p></nav><p>Welcome</p>", "Welcome"),
}


def make(*features):
    head = '<!DOCTYPE html><html><head><meta charset="utf-8"></head>'
    # LibreOffice 7 does not print a page's first paragraph.
    return f"{head}<body><p><br></p>{''.join(features)}</body></html>".encode()
