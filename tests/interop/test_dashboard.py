"""Debian's Chromium loads the dashboard. Each test also fails on a console error or a request to anywhere else."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect, sync_playwright
from traffic import HOSTILE, LAYERS, ask, complete, infer, serving_tiny_models, wait_for, write_config

NO_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PREFIXES = {"k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "Chromium is not installed"
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=NO_NETWORK)
        yield launched
        launched.close()


@contextmanager
def visiting(browser, base, view="", routes=None, allows_failed_requests=False, **options):
    """`routes` answers some of the page's requests in the server's place."""
    with browser.new_context(locale="en-US", timezone_id="Asia/Kolkata", **options) as context:
        page = context.new_page()
        problems = []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda request: request.url.startswith(base) or problems.append(request.url))
        for pattern, handler in (routes or {}).items():
            page.route(pattern, handler)
        page.goto(f"{base}#{view}")
        expect(page.locator("#state")).not_to_have_text("Loading")
        yield page
        assert [each for each in problems if not (allows_failed_requests and "Failed to load resource" in each)] == []


def report(address, path):
    return json.loads(ask(address, f"/api/{path}")[1])


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with serving_tiny_models(tmp_path_factory.mktemp("dashboard"), "--place", "first=cpu:int8") as where:
        assert [infer(where, tenant) for tenant in ["acme", "acme", HOSTILE]] == [200] * 3
        assert complete(where, "acme")
        assert not complete(where, "acme", model="<script>document.title = 1</script>")
        wait_for(lambda: all(row["settled"] for row in report(where, "energy/requests?last=9")["rows"]))
        yield where


@pytest.fixture
def base(address):
    return f"http://{address}/"


def joules(text):
    number, prefix = re.search(r"([\d.]+)\xa0(\w?)J", text).groups()
    return float(number) * PREFIXES[prefix]


def test_a_server_without_requests_says_so(browser, tmp_path):
    with serving_tiny_models(tmp_path) as address, visiting(browser, f"http://{address}/") as page:
        for card in ["#by-tenant", "#by-model", "#by-device", "#requests"]:
            expect(page.locator(card)).to_contain_text("No requests in this range")
        expect(page.locator(".tile").last).not_to_contain_text("J")
        expect(page.locator(".model").first).to_contain_text("3 layers · on cpu · in f32 · no energy in this range")
        expect(page.locator("#events")).to_contain_text("start")
        page.evaluate("location.hash = 'since=2020-01-01&until=2020-01-02'")
        expect(page.locator("#power")).to_contain_text("No power recorded in this range")
        expect(page.locator("#events")).to_contain_text("No events")
        expect(page.get_by_label("From")).to_have_value("2020-01-01T00:00")
        expect(page.locator("#summary")).not_to_contain_text(re.compile(r"\xa0\w?[JW]"))


def test_figures_are_the_ledger_s_and_are_marked_if_modelled(browser, address, base):
    with visiting(browser, base) as page:
        for key in ["tenant", "model", "device"]:
            rows = [row for row in report(address, f"energy?by={key}")["rows"] if row[key]]
            bars = page.locator(f"#by-{key} button")
            expect(bars.locator(".name")).to_have_text([row[key] for row in rows])
            for row, bar in zip(rows, bars.all(), strict=True):
                assert joules(bar.locator(".figure").text_content()) == pytest.approx(row["joules"], rel=0.006)
                expect(bar.locator(".sign.modelled")).to_have_count(1 if row["modelled_uj"] else 0)
        expect(page.locator("#requests .status")).to_have_text(["404", "200", "200", "200", "200"])
        expect(page.locator(".tile").nth(2)).to_contain_text("1 failed")


def test_names_stay_text_and_filter_the_page(browser, base):
    with visiting(browser, base) as page:
        expect(page.locator("#requests")).to_contain_text("<script>document.title = 1</script>")
        page.locator("#by-tenant button", has_text=HOSTILE).click()
        expect(page.locator("#filters .name")).to_have_text(HOSTILE)
        expect(page.locator("#requests tbody .name")).to_have_text([HOSTILE, "net"])
        page.reload()
        expect(page.locator("#by-model .name")).to_have_text(["net"])
        expect(page.locator("main img, main script, main b")).to_have_count(0)
        expect(page).to_have_title("helmgemm")
        page.locator("#filters button").click()
        expect(page.locator("#requests tbody tr")).to_have_count(5)


def test_a_layer_has_the_legend_s_colours_for_its_placement(browser, base):
    with visiting(browser, base, "model=net") as page:
        colour = "(element, part) => getComputedStyle(element, part).backgroundColor"
        legend = {
            each.text_content(): each.locator("i").evaluate(colour)
            for each in page.locator("#models .legend > span").all()
        }
        assert list(legend) == ["f32", "int8", "cpu"]
        assert len(set(legend.values())) == 3
        for cell, name, precision in zip(page.locator(".map i").all(), LAYERS, ["int8", "f32", "f32"], strict=True):
            assert [cell.evaluate(colour, part) for part in ("::before", "::after")] == [
                legend[precision],
                legend["cpu"],
            ]
            page.locator(".map").press("ArrowRight")
            expect(page.locator(".caption")).to_contain_text(f"{name}MatMul · cpu · {precision} · 65.5k weights")


def with_a_book(route):
    """The server's own reply, as if a search had found w8 for `economy`, with only decoding in w4."""
    plan = route.fetch().json()
    costs = {"f32": 4, "w8": 2, "w4": 1}
    ways = [
        {"device": "cpu", "precision": name, "error": error, "group": 1, "bound_by": "memory", "joules": costs[name]}
        for name, error in [("f32", 0), ("w8", 0.003), ("w4", None)]
    ]
    found = {"id": "mixed-1", "error": 0.01, "bound": 0.15, "built": False, "joules": 9}
    high = {"budget": "high", "budget_limit": 0.01, "plan": "cpu-f32", "exact_reason": "nothing cheaper meets it"}
    economy = {"budget": "economy", "budget_limit": 0.15, "plan": "mixed-1", "plan_error": 0.01, "plan_bound": 0.15}
    is_economy = route.request.url.endswith("?budget=economy")
    for layer in plan["layers"]:
        layer |= {"precision": "w8" if is_economy else "f32", "alternatives": ways}
        layer["decode"] = {"device": "cpu", "precision": "w4" if is_economy else "f32", "alternatives": ways}
    curve = [found, {"id": "cpu-w4", "error": 0.5, "joules": 6}, {"id": "cpu-int8", "error": None, "joules": 5}]
    plan |= {"plans": [found], "budgets": [high, economy], "exact": {"joules": 24}, "curve": curve}
    route.fulfill(json=plan | {"energy_sources": ["model"]} | (economy if is_economy else {}))


def test_a_budget_s_plan_is_on_the_curve_and_in_the_map(browser, base):
    with visiting(browser, base, "model=net", {"**/api/models/net/plan?*": with_a_book}) as page:
        expect(page.locator(".details")).to_contain_text("stays exact: nothing cheaper meets it")
        expect(page.locator(".curve")).to_contain_text("≈Predicted energy")
        expect(page.locator(".curve")).to_contain_text("1 gave no finite error")
        expect(page.locator("g.exact .ring")).to_have_count(1)
        page.locator("#budgets").get_by_text("economy").click()
        expect(page.locator(".about")).to_contain_text("error 0.01, bound 0.15≈38% of f32's energy, predicted")
        expect(page.locator(".caption")).to_contain_text("in w8 · decoding in w4 · most predicted in first: ≈3\xa0J")

        def place(selector, attribute):
            return float(page.locator(selector).first.get_attribute(attribute))

        assert place("g.verified .ring", "cx") == place(".limit", "x1")
        exact, verified, tried = (place(f"g.{kind} circle", "cy") for kind in ["exact", "verified", "tried"])
        assert (verified - exact) / (tried - exact) == pytest.approx((24 - 9) / (24 - 6))
        page.locator(".map").press("ArrowRight")
        expect(page.locator(".details .chosen")).to_contain_text(["2\xa0J", "1\xa0J"])
        expect(page.locator(".details tr").last).to_contain_text("cpu · w4not finite")


def power_with_a_gap(route):
    """An hour in three steps, of which the second has no window and the third is simulated."""
    start = int(time.time()) - 3600
    times = [datetime.fromtimestamp(start + 1200 * i, UTC).isoformat() for i in range(4)]
    used = {"watts": 10, "requests_w": 7, "idle_w": 1, "server_w": 1, "other_w": 1, "modelled_w": 0, "simulated_w": 0}
    steps = [used, dict.fromkeys(used), used | {"simulated_w": 10}]
    rows = [step | {"time": when} for step, when in zip(steps, times, strict=False)]
    route.fulfill(json={"since": times[0], "until": times[3], "step_seconds": 1200, "rows": rows})


def painted_part(page, across):
    """Of a patch of the chart at half its height."""
    return page.locator("canvas").evaluate(
        """(canvas, across) => {
            const patch = new OffscreenCanvas(16, 16).getContext('2d');
            patch.drawImage(canvas, -Math.round(canvas.width * across), -Math.round(canvas.height / 2));
            const { data } = patch.getImageData(0, 0, 16, 16);
            return data.filter((value, i) => i % 4 === 3 && value).length / 256;
        }""",
        across,
    )


def test_a_gap_is_hatched_and_simulated_power_is_marked(browser, base):
    with visiting(browser, base, "since=1h", {"**/api/energy/power?*": power_with_a_gap}) as page:
        assert painted_part(page, 0.2) == painted_part(page, 0.8) == 1
        assert 0 < painted_part(page, 0.5) < 0.6
        expect(page.locator("#power .legend")).to_contain_text("Not recorded")
        expect(page.locator("#power .badge")).to_have_text("◇ simulated")
        canvas = page.locator("canvas")
        for across, words in [(0.2, "Total10\xa0W"), (0.5, "Nothing recorded"), (0.8, "Total◇10\xa0W")]:
            canvas.hover(position={"x": canvas.bounding_box()["width"] * across, "y": 99})
            expect(page.locator(".tip")).to_contain_text(words)


def test_a_list_that_is_cut_short_and_an_unanswered_request_are_marked(browser, address, base):
    requests = report(address, "energy/requests?last=1")
    requests["rows"][0]["status"] = 0
    routes = {
        "**/api/energy/events?*": lambda route: route.fulfill(json=report(address, "energy/events?last=1")),
        "**/api/energy/requests?*": lambda route: route.fulfill(json=requests),
    }
    with visiting(browser, base, routes=routes) as page:
        expect(page.locator("#events")).to_contain_text("Earlier ones are not shown")
        expect(page.locator("#requests .status.failed")).to_have_text("0")


def test_a_range_is_chosen_by_button_by_dragging_or_by_date(browser, base):
    with visiting(browser, base) as page:
        with page.expect_request("**/api/energy/power?since=6h&*"):
            page.get_by_text("6h", exact=True).click()
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        canvas = page.locator("canvas")
        width = canvas.bounding_box()["width"]
        canvas.drag_to(canvas, source_position={"x": width / 2, "y": 99}, target_position={"x": width * 0.75, "y": 99})
        expect(page.locator("#state")).to_have_text("Fixed range")
        since, until = map(int, re.search(r"since=%40(\d+)&until=%40(\d+)", page.url).groups())
        assert until - since == pytest.approx(6 * 3600 / 4, rel=0.1)
        page.get_by_label("From").fill("2024-03-01T05:30")
        page.get_by_label("to", exact=True).fill("2024-03-02T05:30")
        page.get_by_text("Show", exact=True).click()
        expect(page).to_have_url(f"{base}#since=%401709251200&until=%401709337600")


def test_a_bad_range_and_a_lost_server_are_told(browser, base):
    with visiting(browser, base, "since=whenever", allows_failed_requests=True) as page:
        expect(page.locator("#alert")).to_contain_text("whenever")
        page.get_by_text("1h", exact=True).click()
        expect(page.locator("#requests tbody tr")).to_have_count(5)
        expect(page.locator("#alert")).to_be_hidden()
        for is_offline, state in [(True, "Offline"), (False, "Live")]:
            page.context.set_offline(is_offline)
            page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
            expect(page.locator("#state")).to_have_text(state)
            expect(page.get_by_text("These figures are from")).to_have_count(int(is_offline))
            expect(page.locator("#requests tbody tr")).to_have_count(5)


def test_a_ledger_that_cannot_be_written_is_told(browser, tmp_path):
    with serving_tiny_models(tmp_path) as address, closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        ledger.execute("begin immediate")
        assert infer(address, "acme") == 503
        with visiting(browser, f"http://{address}/") as page:
            expect(page.locator("#alert")).to_contain_text(re.compile("No model can take requests: .*ledger"))
        ledger.rollback()


def test_it_fits_a_phone_and_is_legible_in_light_and_dark(browser, base):
    def luminance(selector, name):
        """As WCAG 2 defines it."""
        text = page.locator(selector).first.evaluate("(element, name) => getComputedStyle(element)[name]", name)
        channels = [int(each) / 255 for each in re.findall(r"\d+", text)]
        linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    with visiting(browser, base, viewport={"width": 360, "height": 740}, is_mobile=True) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        for scheme in ["light", "dark"]:
            page.emulate_media(color_scheme=scheme)
            card = luminance(".card", "backgroundColor")
            assert (card < 0.1) == (scheme == "dark")
            for selector in [".value", ".hint", ".status", ".status.failed"]:
                low, high = sorted([card, luminance(selector, "color")])
                assert (high + 0.05) / (low + 0.05) >= 4.5, (scheme, selector)


def test_an_operator_gives_the_key_as_a_password(browser, tmp_path):
    keys = write_config(tmp_path / "tenants.ini", {"tenant acme": "", "operator watcher": ""})
    with serving_tiny_models(tmp_path, "--config", tmp_path / "tenants.ini") as where:
        assert infer(where, "acme") == 200
        credentials = {"username": "me", "password": keys["operator watcher"]}
        with visiting(browser, f"http://{where}/", http_credentials=credentials) as page:
            expect(page.locator("#requests tbody tr")).to_have_count(1)
        with browser.new_context() as context:
            page = context.new_page()
            page.goto(f"http://me:{keys['operator watcher']}@{where}/")
            expect(page.locator("#requests tbody tr")).to_have_count(1)


def test_it_works_under_a_gateway_s_prefix(browser, base):
    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                reply = build_opener(ProxyHandler({})).open(base + self.path.removeprefix("/team/energy/"))
            except HTTPError as error:
                reply = error
            with reply:
                self.send_response_only(reply.status)
                for header in reply.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        Thread(target=gateway.serve_forever, daemon=True).start()
        prefixed = f"http://127.0.0.1:{gateway.server_port}/team/energy/"
        try:
            with visiting(browser, prefixed) as page:
                expect(page.locator("#requests tbody tr")).to_have_count(5)
                links = page.locator("a").evaluate_all("(links) => links.map((link) => link.href)")
                assert links
                assert all(link.startswith(prefixed) for link in links)
        finally:
            gateway.shutdown()
