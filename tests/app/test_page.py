"""The app in a real browser, used as a person would."""

import json
import re
import shutil
import time

import pytest
from playwright.sync_api import expect

import fopro_jax
from benchmarks.review_speed import served
from fopro_jax.jobs import kept_corrections


def card(page, path):
    return page.get_by_role("listitem", name=path, exact=True)


def click(scope, name):
    scope.get_by_role("button", name=name).click()


def choose(page, path, name):
    assert path in paths(page)  # This waits, as the view before may have had a file of that name.
    click(card(page, path), name)
    expect(card(page, path)).to_have_class(re.compile("decided"))


def paths(page):
    expect(page.locator("#grid")).to_have_attribute("aria-busy", "false")
    return page.locator("#grid > li").evaluate_all("all => all.map(node => node.ariaLabel)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def held_request(page, name, act):
    """The first request to /api/NAME that `act` causes. Later ones pass."""
    held, deadline = [], time.monotonic() + 60
    page.route(f"**/api/{name}?*", lambda route: route.continue_() if held else held.append(route))
    act()
    while not held:
        assert time.monotonic() < deadline, f"The page asked for no {name}."
        page.wait_for_timeout(20)
    return held[0]


def test_choices_reach_the_export_and_the_retrained_model(task, run, serve, visit, table, tmp_path):
    page = visit(serve(run).url, "source=web&sort=path&label=2")
    click(page.get_by_role("listitem", name="caf"), "Keep")
    choose(page, "blue/2.jpg", "Drop")
    click(card(page, "blue/3.jpg"), "Relabel")
    page.locator("#targets").get_by_text("=1+1").click()
    click(page, "Trusted photos")
    choose(page, "blue/0.jpg", "Drop")
    click(page, "Unlabelled photos")
    choose(page, "<b>red/0.jpg", "Confirm")
    web = {
        f"web:{task.odd_name}": ("keep", "blue"),
        "web:blue/2.jpg": ("outlier", ""),
        "web:blue/3.jpg": ("relabel", "=1+1"),
    }
    photos = {"real:blue/0.jpg": ("outlier", ""), "unlabelled:<b>red/0.jpg": ("relabel", "<b>red")}
    assert table(run / "corrections.csv") == web | photos
    assert page.locator("b, img[src=x]").count() == 0

    click(page, "Apply 5 corrections")
    expect(page.locator("#outcome")).to_contain_text(re.compile(r"changed \d+ .* accuracy: .*% → "))
    expect(page.locator("#stored")).to_contain_text("The run is up to date")
    assert web.items() <= table(run / "labels.csv").items()
    fopro_jax.export_cleaned(run, tmp_path / "clean")
    exported = {link.resolve(): link.parent.name for link in (tmp_path / "clean").glob("*/*")}
    for key, (_, label) in web.items():
        assert exported.get(task.root / key.replace(":", "/", 1), "") == label

    # The command finds nothing left to do, and would have made the same model.
    metrics = json.loads((run / "metrics.json").read_text())
    assert task.train(run) == metrics
    task.train(tmp_path / "anew", corrections=run / "corrections.csv")
    ours, theirs = (
        fopro_jax.load(at).predict(task.root / "test", top=3) for at in (run, tmp_path / "anew")
    )
    assert ours == theirs != fopro_jax.load(task.trained).predict(task.root / "test", top=3)

    rows = held_request(page, "rows", lambda: click(page, "All web files"))
    page.get_by_label("Reason").select_option("Your correction")  # It filters the view to come.
    rows.continue_()
    expect(page.locator("#grid > li.decided")).to_have_count(3)  # Obeyed ones stay in reach.
    click(card(page, "blue/2.jpg"), "Drop")
    expect(card(page, "blue/2.jpg")).to_contain_text("Withdrawn")
    press(page, "Shift+A")
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)
    expect(page.locator("#apply")).to_have_text("Apply 1 correction")
    assert "web:blue/2.jpg" not in table(run / "corrections.csv")


def test_every_flagged_file_is_reached_and_decided_ones_make_room(bad_query, serve, visit):
    page, seen = visit(serve(bad_query).url, "source=web&label=0&verdict=outlier"), []
    for number in range(1, 7):
        expect(page.locator("#page")).to_have_value(str(number))
        seen += paths(page)
        press(page, "PageDown")
    assert sorted(seen) == sorted(f"0/{row}.jpg" for row in range(0, 718, 2))
    press(page, "Home")
    expect(page.locator("#page")).to_have_value("1")
    page.locator(".frame").nth(49).click(modifiers=["Shift"])
    click(page, "Drop 50")
    expect(page.locator("#said")).to_have_text("Dropped 50 files.")
    page.get_by_label("Decided", exact=True).select_option("Undecided")
    assert paths(page) == seen[50:110]


def test_a_bad_query_goes_in_one_action_that_can_be_undone(bad_query, serve, visit, table):
    page, file = visit(serve(bad_query).url), bad_query / "corrections.csv"
    page.locator("h3:text('Bad queries') + button").click()
    expect(page.locator("#title")).to_contain_text("A bad query in")
    choose(page, paths(page)[0], "Keep")
    for name, said, rows in [
        ("Accept 358", "Accepted 358 files.", 359),
        ("Undo", "Undone: Accepted 358 files.", 1),
        ("Redo", "Redone: Accepted 358 files.", 359),
    ]:
        click(page, name)
        expect(page.locator("#said")).to_have_text(said)
        assert sorted(table(file).values())[1:] == [("outlier", "")] * (rows - 1)


def test_a_picture_opens_large_with_its_company(run, serve, visit):
    page = visit(serve(run).url, "source=web&path=caf")
    press(page, "Enter")
    detail = page.locator("#detail")
    expect(detail).to_contain_text('blue/<img src=x>"caf')
    expect(detail).to_contain_text(re.compile("Reason(looks like|may be) <b>red"))
    trusted, nearest = (detail.locator(".strip").nth(at).locator("small") for at in (0, 1))
    expect(trusted).to_have_text(["blue"] * 3)
    expect(nearest).to_have_text(["<b>red"] * 8)
    expect(detail.locator("#stage img")).to_have_js_property("naturalWidth", 96)
    assert detail.locator("#stage img").bounding_box()["height"] > 600

    click(detail, "More like this")
    page.get_by_label("Closest").fill("10")
    press(page, "Enter")
    expect(page.locator("#scope")).to_have_text("10 undecided of 10 files")
    assert page.locator("#grid .name span").all_inner_texts() == ["blue"] + ["<b>red"] * 9


def test_a_group_of_copies_is_relabelled_together(run, serve, visit, table):
    page = visit(serve(run).url)
    click(card(page, "=1+1/twin.jpg"), "Copies")
    click(page, "Relabel 2")
    page.keyboard.type("blu\n")
    expect(page.locator("#said")).to_have_text("Relabelled 2 files.")
    expected = {"web:=1+1/twin.jpg": ("relabel", "blue"), "web:blue/1.jpg": ("keep", "blue")}
    assert table(run / "corrections.csv") == expected


def test_two_runs_on_the_same_folders_share_nothing(task, run, serve, visit, table, tmp_path):
    other = shutil.copytree(task.trained, tmp_path / "other")
    choose(visit(serve(run).url), "<b>red/0.jpg", "Drop")
    page = visit(serve(other).url)
    choose(page, "<b>red/1.jpg", "Drop")
    assert page.locator("#grid .decided").count() == 1
    assert list(table(other / "corrections.csv")) == ["web:<b>red/1.jpg"]


def test_two_tabs_and_a_retraining_lose_nothing(task, run, serve, visit, table, monkeypatch):
    url = serve(run).url
    first, second = visit(url), visit(url)
    choose(first, "<b>red/0.jpg", "Drop")
    choose(second, "<b>red/0.jpg", "Keep")
    expect(card(first, "<b>red/0.jpg")).to_contain_text("✓ Kept")
    click(first, "Undo")
    expect(first.locator("#said")).to_contain_text("1 newer correction stayed")

    keep = kept_corrections.keep

    def choose_meanwhile(*args, **more):
        """`train` has read the corrections by now, and is about to write them."""
        if args[3:]:
            choose(first, "<b>red/1.jpg", "Drop")
        return keep(*args, **more)

    monkeypatch.setattr(kept_corrections, "keep", choose_meanwhile)
    assert task.train(run)["corrections"] == 1
    expect(second.locator("#apply")).to_have_text("Apply 1 correction")
    expect(second.locator("#grid .decided")).to_have_count(2)
    assert len(table(run / "corrections.csv")) == 2


def test_a_killed_server_has_lost_nothing_and_the_page_says_so(run, serve, visit):
    with served(run) as url:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", url)
        page = visit(url)
        choose(page, "<b>red/0.jpg", "Drop")
    click(card(page, "<b>red/1.jpg"), "Drop")
    expect(page.locator("#alerts")).to_contain_text("Not saved. The server does not answer")
    for tab in (page, visit(serve(run).url)):
        expect(tab.locator("#grid .decided")).to_have_accessible_name("<b>red/0.jpg")


def test_a_spreadsheet_loses_nothing(run, serve, visit, table):
    page, file = visit(serve(run).url), run / "corrections.csv"
    choose(page, "<b>red/0.jpg", "Drop")
    file.write_text("path;verdict\n<b>red/1.jpg;perhaps\n")
    click(card(page, "<b>red/2.jpg"), "Drop")
    expect(page.locator("#alerts")).to_contain_text(re.compile("Not saved.*line 2"))
    assert "perhaps" in file.read_text()
    file.write_text("path;verdict\n<b>red/1.jpg;keep\n")  # From a copy older than the first choice.
    click(page, "Restore")
    expect(page.locator("#grid .decided")).to_have_count(2)
    expect(page.locator("#alerts")).to_be_empty()
    assert list(table(file)) == ["web:<b>red/0.jpg", "web:<b>red/1.jpg"]


@pytest.mark.parametrize("width", [360, 1280])
def test_long_names_differ_and_nothing_leaves_the_screen(bad_query, serve, visit, width):
    (bad_query / "model").mkdir()  # So that the header has all its buttons.
    page = visit(serve(bad_query).url, "source=web")
    page.set_viewport_size({"width": width, "height": 700})
    assert len(set(page.locator("#grid .name span").all_inner_texts())) == 2
    choose(page, paths(page)[0], "Keep")
    cut = "all => all.filter(node => node.scrollWidth > node.clientWidth).map(node => node.id)"
    boxes = page.locator("html, #scroller, #side, #grid > li, dialog, #facts, button")
    for control in page.locator("header button:visible, footer button:visible").all():
        expect(control).to_be_in_viewport(ratio=1)
    for key in ("Enter", "m"):
        assert not boxes.evaluate_all(cut)
        press(page, key)
    expect(page.locator("#targets li")).to_have_count(2)
    assert not boxes.evaluate_all(cut)


def test_everything_works_by_keyboard(bad_query, serve, visit, table):
    page, file = visit(serve(bad_query).url), bad_query / "corrections.csv"
    first, second, third, *_ = (f"web:{path}" for path in paths(page))
    press(page, "k", "d", "m", "ArrowDown")
    expect(page.locator("#said")).to_have_text("Dropped 1 file.")
    assert list(table(file)) == [first, second]  # An arrow in the list moves no file.
    press(page, "Enter")
    expect(page.locator("#said")).to_have_text("Relabelled 1 file.")
    assert [table(file)[key][0] for key in (first, second, third)] == ["keep", "outlier", "relabel"]
    press(page, "z", "Shift+ArrowRight", "Shift+ArrowRight", "k")
    expect(page.locator("#said")).to_have_text("Kept 3 files.")
    assert len(table(file)) == 5

    is_in_sight = """() => {
        const [box, bar] = [document.activeElement, document.querySelector("footer")]
            .map(node => node.getBoundingClientRect());
        return document.activeElement.matches("#grid > li") && box.top > 0 && box.bottom <= bar.top;
    }"""
    for _ in range(6):
        press(page, "ArrowDown")
        assert page.evaluate(is_in_sight)
    stops = "all => all.filter(node => node.tabIndex >= 0 && node.checkVisibility()).length"
    assert page.locator("body *").evaluate_all(stops) < 30
    press(page, "v", "End", "Enter")
    expect(page.locator("#scope")).to_have_text("359 undecided of 359 files")


def test_keys_mean_the_same_while_the_server_is_slow(bad_query, serve, visit, table):
    page = visit(serve(bad_query).url)
    files = [f"web:{path}" for path in paths(page)]
    first = held_request(page, "decide", lambda: press(page, "d"))
    press(page, "Shift+ArrowRight", "k", "ArrowRight", "d", "Shift+K")
    press(page, "Shift+ArrowRight", "k", "Shift+ArrowLeft", "Backspace", "Shift+ArrowRight")
    first.continue_()
    expect(page.locator("#said")).to_have_text("Cleared 1 file.")
    expect(page.locator("#scope")).to_have_text("2 selected")
    verdicts = {path: row[0] for path, row in table(bad_query / "corrections.csv").items()}
    expected = {0: "outlier", 1: "keep", 2: "keep", 3: "outlier", 5: "keep"}
    assert verdicts == {files[at]: verdict for at, verdict in expected.items()}


def test_a_photo_can_be_tried(task, run, serve, visit):
    page = visit(serve(run).url)
    click(page, "Try a photo")
    page.locator("#upload").set_input_files(task.root / "test/=1+1/0.jpg")
    expect(page.locator("#prediction li span").first).to_have_text("=1+1")
    page.locator("#upload").set_input_files(task.root / "web/blue/page.jpg")
    expect(page.locator("#prediction")).to_contain_text("looks like a web page")


def test_moved_images_can_be_pointed_to(task, serve, visit, tmp_path):
    data, run = shutil.copytree(task.root, tmp_path / "data"), tmp_path / "run"
    task.train(run, data)
    (data / "web").rename(tmp_path / "elsewhere")
    expect(visit(serve(run).url).locator("#alerts")).to_contain_text("fopro review RUN --web DIR")
    page = visit(serve(run, web=tmp_path / "elsewhere").url)
    expect(page.locator("#grid img").first).to_have_js_property("naturalWidth", 96)
    press(page, "d", "r")
    expect(page.locator("#stored")).to_contain_text("The run is up to date")
    expect(page.locator("#alerts")).to_be_empty()


def test_it_shows_itself_in_a_notebook(run, serve, browser, monkeypatch):
    shown = {}
    monkeypatch.setattr("IPython.display.display", lambda bundle, raw: shown.update(bundle))
    serve(run)._ipython_display_()
    (run / "notebook.html").write_text(shown["text/html"])
    with browser.new_page() as page:
        page.goto((run / "notebook.html").as_uri())
        frame = page.frame_locator("iframe")
        click(frame, "Worth a look")
        click(frame, "Accept 24")
        expect(frame.locator("#stored")).to_have_text("24 corrections saved.")
