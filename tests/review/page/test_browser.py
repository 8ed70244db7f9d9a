"""The page in Chromium, by the keyboard alone."""

import re
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from threading import Thread

import pyarrow as pa
import pytest
from archives import command
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from codend.engine.sharding import Shard
from codend.engine.store.tables import Tables
from codend.review import Review
from codend.review.page.routes import make_app

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 1366, "height": 768}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def host():
    """Serves an app from this process, and gives its address."""
    with ExitStack() as servers:

        def start(app):
            server = make_server("127.0.0.1", 0, app, threaded=True)
            Thread(target=server.serve_forever, args=[0.02]).start()
            servers.callback(server.shutdown)
            return f"http://127.0.0.1:{server.port}/"

        yield start


@contextmanager
def reviewing(run, port=0):
    """The command itself, which is killed at the end."""
    words = command("review", run.path, "--no-browser", "--port", port)
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def settle(page):
    expect(page.locator("#grid")).to_have_attribute("aria-busy", "false")


def press(page, keys, wait=True):
    """A word in quotes is typed."""
    for key in keys.split():
        page.keyboard.type(key.strip("'")) if key[0] == "'" else page.keyboard.press(key)
    if wait:
        settle(page)


def visit(page, address):
    page.goto(address)
    settle(page)


def shown(page):
    return page.locator("#grid .tile").evaluate_all("tiles => tiles.map(tile => tile.title)")


def stored(run):
    return {row["id"]: row["label"] for row in Review(run).labels().to_pylist()}


def test_select_relabel_confirm_and_undo(page, run, host):
    visit(page, host(make_app(Review(run))))
    press(page, "4")
    first = shown(page)
    assert len(first) > 50
    for tile in page.locator("#grid .tile").all()[-1], page.locator("footer"):
        expect(tile).to_be_in_viewport(ratio=0.99)

    press(page, "Space ArrowRight ArrowRight Space 'CYC' Enter ArrowRight ?", wait=False)
    press(page, "ArrowRight Shift+ArrowRight 'b<b>new' Enter ArrowRight Space Enter")
    expected = dict.fromkeys(first, "bosmina")
    expected |= {first[0]: "cyclops", first[2]: "cyclops", first[3]: "unsure"}
    expected |= dict.fromkeys(first[4:6], "b<b>new")
    del expected[first[6]]
    assert stored(run) == expected and shown(page) == first
    expect(page.locator("#tile-4 .name")).to_have_text("→ b<b>new")

    press(page, "Escape Enter")
    assert stored(run) == expected | {first[6]: "bosmina"}
    assert shown(page) and not set(shown(page)) & set(first)
    press(page, "Control+z")
    assert stored(run) == expected and shown(page) == first
    expect(page.locator("#grid .name")).to_have_count(len(first) - 1)

    press(page, "5 / 'uns' Enter")
    assert shown(page) == [first[3]]
    press(page, "'bos' Enter")
    assert stored(run)[first[3]] == "bosmina"


def test_only_what_was_seen_is_confirmed(page, run, host, tmp_path):
    gone = sorted(run.predictions().to_table().to_pylist(), key=lambda row: row["confidence"])
    gone = next(row["id"] for row in gone if row["label"] == "bosmina")
    (tmp_path / "archive" / gone).unlink()
    visit(page, host(make_app(Review(run))) + "#queue=any")
    first = shown(page)
    expect(page.get_by_role("alert")).to_contain_text("1 image cannot be shown")

    press(page, "ArrowRight .")
    expect(page.locator("#large .id")).to_have_text(first[1])
    assert page.locator("#large img").evaluate(
        "image => image.decode().then(() => image.naturalWidth)"
    )
    press(page, "Enter Escape")
    assert stored(run) == {first[1]: "bosmina"}

    Review(run, who="another").record(pa.table({"id": [first[5]], "label": ["cyclops"]}))
    held = []
    page.route("**/api/labels", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/labels"):
        press(page, "Enter Enter Enter", wait=False)
    page.evaluate("0")  # lets the route's handler run
    held[0].continue_()
    settle(page)
    assert stored(run).keys() == set(first) - {gone} and stored(run)[first[5]] == "cyclops"


def test_a_draw_narrows_the_intervals_and_survives_a_kill(page, run, refusal):
    with reviewing(run) as address:
        port = re.fullmatch(r"http://127\.0\.0\.1:(\d+)/", address)[1]
        assert "is taken" in refusal("review", run.path, "--port", port)
        visit(page, address)
        expect(page.locator("#draw")).to_be_visible()
        interval, width = page.locator("#all-counts .now").first, "bar => bar.offsetWidth"
        widest = interval.evaluate(width)
        press(page, "Tab '80' Enter")
        first = shown(page)
        press(page, "'cyc' Enter Enter")
        second = shown(page)
        page.reload()
        settle(page)
        assert shown(page) == second
    press(page, "? Enter")
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    expect(page.locator("#grid .name")).to_have_count(0)
    assert Counter(stored(run).values()) == {"cyclops": 1, "bosmina": len(first) - 1}

    with reviewing(run, port):
        press(page, "Control+z")
        assert stored(run) == {first[0]: "cyclops"} and shown(page) == first[1:]
        while shown(page):
            press(page, "Enter")
        expect(page.locator("#progress-text")).to_have_text("Draw: 80 of 80")
        expect(page.locator("#sheet-title")).to_have_text("The draw is checked")
        expect(page.locator("#all-counts .name").last).to_have_text(run.classes[2])
        assert interval.evaluate(width) < widest / 2


def test_days_and_dates(page, run, host):
    visit(page, host(make_app(Review(run))))
    press(page, "2")
    assert Counter(id[:10] for id in shown(page)) == {"2020-05-15": 24}
    press(page, "]")
    expect(page.locator("#title")).to_have_text("cyclops")
    press(page, "4")
    press(page, "Tab '05142020' Tab Tab '05142020' Enter")
    press(page, "/ 'img' Enter")
    assert Counter(id[:10] for id in shown(page)) == {"2020-05-14": 15}
    expect(page.locator("#title")).to_have_text(run.classes[2])


def test_a_group_is_named_without_its_odd_ones_and_grown(page, embedded, host):
    visit(page, host(make_app(Review(embedded))))
    press(page, "7")
    group = shown(page)
    press(page, "ArrowRight Space Enter 'rod' Enter")
    named = dict.fromkeys(set(group) - {group[1]}, "rod")
    assert stored(embedded) == named and not set(shown(page)) & set(group)
    press(page, "Control+z")
    assert not stored(embedded) and shown(page) == group

    press(page, "'disc' Enter 9")
    alike = shown(page)
    assert {id[-6] for id in alike[:19]} == {group[0][-6]} and group[0] not in alike
    page.reload()
    settle(page)
    assert shown(page) == alike
    press(page, "Enter")
    expect(page.locator("#picker-text")).to_have_value("disc")
    press(page, "Enter")
    assert stored(embedded) == dict.fromkeys([group[0], *alike], "disc")

    press(page, "8")
    strange = shown(page)
    expect(page.locator("#subtitle")).to_contain_text("no training embeddings")
    press(page, "9")
    press(page, "Enter Delete Enter Escape Escape")  # with no name, Enter gives none
    assert shown(page) == strange
    press(page, "Enter")
    assert len(stored(embedded)) == len(alike) + 1


def test_two_cameras_share_a_true_scale_and_a_run_says_how_to_get_embeddings(page, run, host):
    sides = {"loose": 2, "2020-05-14 2359": 8, "2020-05-15 2359": 8}
    samples = [{"sample": name, "pixel_um": sides[name], "is_revised": True} for name in sides]
    Tables(run.path, Shard()).save_samples(samples)
    with page.expect_response("**/api/grid*") as answer:
        visit(page, host(make_app(Review(run))) + "#queue=any")
    length, unit = page.locator("#scale").inner_text().split()
    bar = page.locator("#scale .bar").bounding_box()["width"]
    micrometres = float(length) * {"µm": 1, "mm": 1000}[unit] / bar
    widths = page.locator("#grid .tile").evaluate_all(
        "tiles => tiles.map(tile => !tile.querySelector('.shrunk') && tile.firstChild.width)"
    )
    tiles = [one for one in zip(answer.value.json()["tiles"], widths, strict=True) if one[1]]
    assert {tile["micrometres"] for tile, _ in tiles} == {2, 8}
    for tile, width in tiles:
        assert width == pytest.approx(tile["width"] * tile["micrometres"] / micrometres, 0.06, 1)

    for key in "978":
        press(page, key)
        expect(page.locator("#sheet-text")).to_contain_text("--embeddings")


def test_another_site_in_the_browser_gets_nothing(page, run, host):
    address = host(make_app(Review(run)))
    page.goto(host(Response("<body>Another site", mimetype="text/html")))
    outcomes = page.evaluate(
        """(address) => {
          const post = { method: "POST", body: '{"images": 5}' };
          const json = { "Content-Type": "application/json" };
          return Promise.allSettled([
            fetch(`${address}api/run`),
            fetch(`${address}api/draw`, { ...post, headers: json }),
            fetch(`${address}api/draw`, { ...post, mode: "no-cors" }),
            Object.assign(new Image(), { src: `${address}image?id=loose/0.jpeg` }).decode(),
          ]).then((all) => all.map(({ status }) => status));
        }""",
        address,
    )
    assert outcomes == ["rejected"] * 4 and not Review(run).progress().drawn
    page.set_content(f"<iframe src='{address}'></iframe><a href='{address}'>A link</a>")
    assert not page.frames[1].locator("#grid").count()
    page.get_by_text("A link").click()
    expect(page.locator("#run-facts")).to_contain_text("200 images")
