import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import READ, path

MARKUP = "<img src=x onerror=document.title='run'>"


def test_json_lookups(server):
    server.project.load("pairs", {"a": ["x/y é"], "b": [2**63 - 1], "v": [None]}, "--key", "a,b")
    status, body = server.http(f"/tables/pairs/x%2Fy%20%C3%A9/{2**63 - 1}")
    assert (status, json.loads(body)) == (200, {"a": "x/y é", "b": 2**63 - 1, "v": None})
    assert [server.http(route)[0] for route in ["/tables/t/9", "/tables/nope/1", "/tables/pairs/x"]] == [404, 404, 400]


def test_metrics_and_status_count_what_happened(server):
    server.exchange(path("pipeline", "p"), {"k": [1, 2, 3, 4]})
    metrics = server.http("/metrics")[1]
    assert 'refmap_stage_passed_total{pipeline="p",stage="1. lookup t"} 2' in metrics
    assert 'refmap_requests_total{method="DoExchange",code="Ok"} 1' in metrics
    [table] = json.loads(server.http("/status")[1])["tables"]
    assert [reader["pid"] for reader in table["readers"]] == [server.process.pid]


def test_the_page_shows_the_store_and_keeps_text_as_text(server, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("this needs `chromium` on PATH")
    server.project.load("odd", {MARKUP: [MARKUP], "long": [2**63 - 1]}, "--key", MARKUP)
    server.exchange(path("pipeline", "p"), {"k": [1, 2, 3, 4]})
    server.project.write("t.csv", f"k,v\n{MARKUP}\n")
    with pytest.raises(Exception, match="1 fields"):
        server.action("refresh")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(server.http_url)
        expect(page.locator("main")).to_be_hidden()
        page.get_by_label("Token").fill(READ)
        page.get_by_role("button", name="Open").click()
        expect(page.locator("#tables")).to_contain_text(MARKUP)
        expect(page.locator("#problems")).to_contain_text(MARKUP)
        expect(page.locator("#more")).to_contain_text("50%")
        page.locator("#parts input").fill(MARKUP)
        page.get_by_role("button", name="Look up").click()
        expect(page.locator("#answer")).to_contain_text(str(2**63 - 1))
        assert (page.locator("img").count(), page.title()) == (0, "refmap")
        page.screenshot(path=tmp_path / "page.png", full_page=True)
