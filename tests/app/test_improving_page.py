"""From the first screen to a better model, and the slips of hand and network on the way."""

import dataclasses
import re
import shutil
import unicodedata
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import fopro_jax
from benchmarks.review_speed import generate_run
from fopro_jax.jobs.encoding import load_encoded
from fopro_jax.review.findings import Findings
from fopro_jax.review.verdicts import OFF_TOPIC
from tests.app.test_page import card, choose, click, held_request, paths, press


@pytest.fixture
def own(task, tmp_path):
    """A run on its own images, with one test photo in the wrong folder."""
    data = shutil.copytree(task.root, tmp_path / "data")
    (data / "test/<b>red/1.jpg").rename(data / "test/blue/red.jpg")
    task.train(tmp_path / "run", data)
    return tmp_path / "run"


def updated(page, run, *classes):
    expect(page.locator("#sheet .lines").first.locator("li")).to_have_count(len(classes))
    expect(page.locator("#alerts")).to_be_empty()
    assert fopro_jax.load(run).class_names == classes


def hold(page, pattern):
    """Replies to these calls wait until the function that this returns is called."""
    waiting = []
    page.route(pattern, lambda route: waiting.append(route))

    def release():
        while not waiting:
            page.wait_for_timeout(20)
        for route in waiting:
            route.continue_()
        page.unroute(pattern)

    return release


def test_a_mistake_a_new_kind_of_thing_and_a_merge(own, serve, visit, table, tmp_path):
    page = visit(serve(own).url, "")
    expect(page.locator(".tile").first).to_contain_text(re.compile(r"Test accuracy83.3%\d+% to"))
    expect(page.locator("#sheet .lines li").first).to_contain_text("blue67% of 3 right")
    click(page, "blue taken for <b>red")
    pull = page.get_by_role("list", name="Mistake: blue/red.jpg").locator("li").nth(1)
    expect(page.locator(".tested img")).to_have_js_property("naturalWidth", 96)
    click(pull, "Drop")
    expect(pull).to_contain_text("Dropped")
    click(page, "Apply 1 correction")
    expect(page.locator("#outcome")).to_contain_text("83.3% to 83.3% on 6 test photos")

    (field := tmp_path / "june").mkdir()
    for number, noise in enumerate(np.random.default_rng(0).normal(0, 20, (6, 6, 6, 1))):
        pixels = np.clip(np.add(noise, (230, 220, 40)), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).resize((96, 80)).save(field / f"{number}.png")
    click(page, "Overview")
    for typed in (tmp_path / "nowhere", field):
        click(page, "Add field photos")
        page.keyboard.type(f"{typed}\n")
        if typed != field:
            expect(page.locator("#alerts")).to_contain_text("Cannot find")
    click(page, "Look at them")
    expect(page.locator("#scope")).to_have_text("6 undecided of 6 files")
    click(page, "Make a class of 6")
    page.keyboard.type("yellow\n")
    updated(page, own, "<b>red", "=1+1", "blue", "yellow")
    expect(page.locator("#sheet li", has_text="yellow").first).to_contain_text("6 trusted")

    click(page, "Merge <b>red")
    page.keyboard.type("blue\n")
    updated(page, own, "blue", "=1+1", "yellow")
    expect(page.locator(".tile").first).to_contain_text("100.0%")
    expect(page.locator("#change")).to_contain_text("0 fixed and 0 broken")
    expect(page.get_by_role("region", name="History").locator("li")).to_have_count(5)
    click(page, "Withdraw: <b>red")
    updated(page, own, "<b>red", "=1+1", "blue", "yellow")
    assert not any("test" in key or "red.jpg" in key for key in table(own / "corrections.csv"))


def test_relabelling_makes_a_class_and_moving_all_of_one_merges_it(own, serve, visit):
    page = visit(serve(own).url)
    click(card(page, "blue/2.jpg"), "Relabel")
    page.keyboard.type("navy\n")
    expect(page.locator("#mover")).to_be_visible()  # Enter alone makes no class.
    page.get_by_role("option", name="Make a new class “navy”").click()
    updated(page, own, "<b>red", "=1+1", "blue", "navy")
    click(page, "Rename navy")
    page.keyboard.type("dark blue\n")
    expect(page.get_by_role("button", name="Remove dark blue")).to_be_visible()

    page = visit(page.url.split("#")[0], "label=1")
    click(page, "Select all")
    page.locator("[data-choice=move]").click()
    page.keyboard.type("<b>\n")
    click(page, "Apply")
    updated(page, own, "<b>red", "blue", "dark blue")


def test_a_double_click_does_what_one_click_does(bad_query, serve, visit, table):
    page, file = visit(serve(bad_query).url), bad_query / "corrections.csv"
    press(page, " ", "Shift+ArrowRight", "Shift+ArrowRight")
    box = page.get_by_role("button", name="Keep 3").bounding_box()
    page.mouse.move(box["x"] + 9, box["y"] + 9)
    for count in (1, 2):  # The second lands after the buttons have changed.
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(page.locator("#scope")).to_have_text("715 undecided of 718 files")
    one = page.locator("#grid > li").nth(3)
    one.get_by_role("button", name="Drop").dblclick(delay=150)
    one.locator(".frame").dblclick(delay=150)
    expect(page.locator("#detail")).to_contain_text("✓ Dropped")
    assert sorted(verdict for verdict, _ in table(file).values()) == ["keep"] * 3 + ["outlier"]


def test_nothing_acts_on_a_view_that_is_being_replaced(bad_query, serve, visit, table):
    page, file = visit(serve(bad_query).url), bad_query / "corrections.csv"
    release, drop = hold(page, "**/api/rows*"), page.locator("[data-choice=drop]")
    page.get_by_label("Path contains").fill("0/10")
    drop.click(force=True)
    page.locator("#grid > li").first.get_by_role("button", name="Keep").click()
    press(page, "Shift+D")
    release()
    expect(drop).to_have_text("Drop 6")
    assert not file.exists()
    drop.click()
    expect(page.locator("#said")).to_have_text("Dropped 6 files.")
    assert len(table(file)) == 6


def test_a_stale_tab_spares_other_answers_and_undo_outlives_a_reload(
    bad_query, serve, visit, table
):
    url, file = serve(bad_query).url, bad_query / "corrections.csv"
    stale, other = visit(url), visit(url)
    release, first = hold(stale, "**/api/decide*"), paths(other)[0]
    click(stale, "Drop 718")
    choose(other, first, "Keep")
    release()
    expect(stale.locator("#said")).to_have_text("Dropped 717 files.")
    stale.reload()
    click(stale, "Undo")
    expect(stale.locator("#said")).to_have_text("Undone: Dropped 717 files.")
    assert list(table(file)) == [f"web:{first}"]


def test_a_second_server_may_withdraw_a_choice(run, serve, visit):
    first, second = visit(serve(run).url), visit(serve(run).url)
    click(card(first, "blue/2.jpg"), "Relabel")
    first.keyboard.type("=1\n")
    expect(second.locator("#grid .decided")).to_have_count(1)
    click(card(second, "blue/2.jpg"), "Relabel")
    expect(first.locator("#grid .decided")).to_have_count(0)
    expect(first.locator("#alerts")).to_be_empty()


def test_a_labelled_field_photo_is_a_trusted_one(run, serve, visit):
    page = visit(serve(run).url, "source=unlabelled")
    click(card(page, "blue/0.jpg"), "Relabel")
    page.keyboard.type("=1\n")
    expect(page.get_by_role("button", name="Trusted photos")).to_contain_text("10")
    click(page, "Apply 1 correction")
    expect(page.locator("#outcome")).to_be_visible()
    page = visit(page.url.split("#")[0], "source=real&label=1&path=blue")
    press(page, "Enter")
    expect(page.locator("#about h2")).to_have_text("=1+1")
    expect(page.locator("#about")).not_to_contain_text("0%")


def test_changes_and_a_tried_photo_follow_apply(task, run, serve, visit):
    app = serve(run)
    page, photo = visit(app.url, "source=web&label=1&sort=path"), task.root / "test/=1+1/0.jpg"
    page.locator("#upload").set_input_files(photo)
    expect(page.locator("#prediction li").first).to_contain_text("=1+1")
    before = page.locator("#prediction").inner_text()
    press(page, "Escape")
    for _ in range(15):
        press(page, "Escape", "d")
    expect(page.locator("#apply")).to_have_text("Apply 15 corrections")
    press(page, "r")
    link = page.get_by_role("button", name="Changed by your corrections")
    changed = link.inner_text()
    page.locator("#upload").set_input_files(photo)
    expect(page.locator("#prediction li").first).to_be_visible()
    expect(page.locator("#prediction")).not_to_have_text(before, use_inner_text=True)
    press(page, "Escape", "r")
    expect(page.locator("#stored")).to_contain_text("The run is up to date")
    for tab in (page, visit(serve(run).url)):
        assert tab.get_by_role("button", name="Changed by your corrections").inner_text() == changed


def test_a_search_says_what_it_searched_and_whether_anything_fits(run, serve, visit, monkeypatch):
    features = load_encoded(run).features[:].astype(float)
    vectors = {"sky": features[[60]], "a dog": -features[[60]]}
    text = Mock(describe=lambda texts, width, keep: vectors[texts[0]], logits=(100, -100))
    monkeypatch.setattr("fopro_jax.jobs.plan.Plan.text", text)
    monkeypatch.setattr("fopro_jax.app.updating.rerun", rerun := Mock())
    page = visit(serve(run).url, "source=real&words=a dog")
    expect(page.locator("#title")).to_have_text("No trusted photos show “a dog”")
    assert not paths(page)
    page.get_by_label("Search", exact=True).fill("sky")
    press(page, "Enter")
    expect(page.locator("#title")).to_contain_text("sky")
    page.get_by_label("Source").select_option("web")
    expect(page.locator("#title")).to_have_text("Web files that show “sky”")
    click(page, "Leave out all such files")
    click(page, "Leave them out")
    expect(page.locator("#title")).to_have_text("How good the model is")
    expect(page.locator("#alerts")).to_be_empty()
    assert rerun.call_args.args[1:] == (None, [], ["sky"])


def test_classes_are_found_however_they_are_spelt_and_bad_queries_by_size(tmp_path, serve, visit):
    names = ["sweet_potato", unicodedata.normalize("NFD", "고구마"), "leek"]
    found = Findings.load(run := generate_run(tmp_path, 156, names, junk=0))
    moved = {
        "verdict": "relabel",
        "label": "leek",
        "likeliest": "leek",
        "reason": "looks like leek",
    }
    files = [
        x._replace(**moved) if k % 3 == 0 and k < 129 else x for k, x in enumerate(found.files)
    ]
    files[1] = files[1]._replace(verdict="outlier", label="", reason=OFF_TOPIC)
    dataclasses.replace(found, files=files).save(run)
    page = visit(serve(run).url)
    listed = page.locator("h3:text('Bad queries') ~ button:not(h3:text('Classes') ~ button)")
    expect(listed).to_have_text(["sweet_potato43"])
    listed.click()
    expect(page.locator("#lede")).to_have_text("Most files of this folder look like leek.")
    click(page, "Relabel 43")
    expect(page.locator("#targets [aria-selected=true]")).to_have_text("leek")
    for typed, name in zip(("Sweet Potato", "고구마"), names, strict=False):
        page.get_by_label("Find a class").fill(typed)
        expect(page.locator("#targets li")).to_have_text([name])


def test_the_small_things(task, bad_query, serve, visit):
    page = visit(serve(bad_query).url)
    page.locator(".frame").nth(5).click(modifiers=["Shift"])
    expect(page.locator("#scope")).to_have_text("1 selected")
    click(page, "Next page")
    expect(page.locator("#page")).to_have_value("2")
    # The view that was left is drawn only after Back.
    files = held_request(page, "files", lambda: click(page, "Trusted photos"))
    expect(page.locator("#title")).to_have_text("Trusted photos")
    rows = held_request(page, "rows", page.go_back)
    files.continue_()
    expect(page.locator("#page")).to_have_value("1")
    rows.continue_()
    expect(page.locator("#page")).to_have_value("2")
    page.set_viewport_size({"width": 360, "height": 700})
    click(page, "Views and classes")
    press(page, "Shift+D", "d", "/")
    page.set_viewport_size({"width": 1200, "height": 700})
    choose(page, paths(page)[-1], "Keep")
    expect(page.locator("#stored")).to_have_text("1 correction saved.")
    page = visit(serve(task.trained).url, "group=0")
    expect(page.locator("#grid > li.first")).to_have_count(1)
