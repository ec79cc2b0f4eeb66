"""The page's main path in Firefox, which Playwright drives over WebDriver BiDi."""

from playwright.async_api import async_playwright, expect

from tests.http.client import TOOLS, refunds
from tests.http.web.driving import PATIENCE_MS, box, button, expect_replies, say, settled, sign_in
from tests.support.model import Call, Hold
from tests.support.programs import program


async def test_sign_in_stream_approve_reload_edit_and_search(serve, model, monkeypatch, tmp_path):
    monkeypatch.setenv("HOLODECK_API_KEYS", "ann:ann-key")
    url, faults = serve(functions=TOOLS, gated=["refund"]).url, []
    model.reply(Call("refund", {"order": 2**53 + 1}))
    model.reply("It is **done**", hold := Hold(), ".\n\n```py\nx = 1\n```")
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        firefox = await playwright.firefox.launch(
            channel="moz-firefox", executable_path=program("firefox-esr")
        )
        page = await firefox.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        await sign_in(page, url, "ann-key")
        (note := tmp_path / "note.txt").write_text("Bought in May")
        await page.locator("#picker").set_input_files(note)
        await say(page, "Refund it")
        await expect(page.locator(".tool pre").first).to_contain_text(str(2**53 + 1))
        await settled(page)
        await button(page, "Approve").click()
        await expect(page.locator(".prose strong")).to_have_text("done")
        await page.reload()
        await expect(button(page, "Stop")).to_be_visible()
        hold.release.set()
        await expect(page.locator(".code .hljs-number")).to_have_text("1")
        await settled(page)
        assert refunds(tmp_path) == [2**53 + 1]
        assert "Bought in May" in str(model.requests[0].messages)

        model.reply("Fine.")
        await button(page, "Edit message").press("Enter")
        await page.get_by_label("Edited text").fill("Keep it")
        await page.keyboard.press("Enter")
        await expect_replies(page, "Fine.")
        await expect(box(page)).to_be_focused()
        await page.get_by_role("searchbox").fill("done")
        await expect(page.locator("#conversations small")).to_be_visible()
        await page.locator("#conversations a").click()
        await expect(page.locator(".decision")).to_contain_text("Approved by you")
        await firefox.close()
    assert faults == []
