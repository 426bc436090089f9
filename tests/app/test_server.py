"""Who may call the app, and what its session does, without a browser."""

import shutil
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import fopro_jax
from fopro_jax.app.asking import worth_asking
from fopro_jax.app.routes import create_app
from fopro_jax.app.server import MAX_UPLOAD
from fopro_jax.app.session import Session
from fopro_jax.app.views import REASONS, View
from fopro_jax.cli.main import main
from fopro_jax.data.roster import OUTLIER, Reason
from fopro_jax.errors import FoproError
from fopro_jax.jobs import run_folder
from fopro_jax.jobs.revising import judge_again, store_again
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.review.verdicts import _explain


def connect(run):
    session = Session(run, {})
    client = create_app(session, "secret").test_client()

    def call(path, method="GET", query=None, **more):
        query = {"token": "secret", "edition": session.edition} | (query or {})
        return client.open(path, method=method, query_string=query, buffered=True, **more)

    return session, client, call


def row_of(session, path):
    return session.run.catalogue.paths.index(path)


def test_only_the_page_with_its_token_is_answered(run):
    _, client, call = connect(run)
    rules = [rule for rule in client.application.url_map.iter_rules() if rule.endpoint != "static"]
    for rule in rules:
        path = rule.build({"row": 0, "size": "small", "content": "x"}, append_unknown=False)[1]
        method = "POST" if "POST" in rule.methods else "GET"
        for token in ("", "secreT", "é"):
            assert call(path, method, {"token": token}).status_code == 403
        assert call(path, method, headers={"Host": "example.test"}).status_code == 400
        if path != "/":
            for headers in ({"Origin": "http://localhost:1"}, {"Sec-Fetch-Site": "same-site"}):
                assert call(path, method, headers=headers).status_code == 403
    assert call("/api/state", headers={"Origin": "http://localhost"}).status_code == 200
    assert call("/page/../session.py").status_code == 404


def test_bad_requests_get_a_reason_and_change_nothing(run):
    session, _, call = connect(run)
    for body in (
        [],
        {"rows": [0], "choice": "drop", "edition": "earlier"},
        *({"rows": rows, "choice": "drop"} for rows in ([-1], [10**6], ["0"], 0)),
        *({"rows": [0], "choice": choice} for choice in (3, -3, "burn", None)),
        *({"steps": [step]} for step in ([0, -2], [0, -2, 9], 0)),
    ):
        reply = call("/api/decide", "POST", json=body and {"edition": session.edition} | body)
        assert reply.status_code in (400, 409), body
    assert not (run / "corrections.csv").exists()
    assert call("/api/files", query={"row": -1}).status_code == 404
    assert call("/pictures/9999/small").status_code == 404
    assert "32 MiB" in call("/api/predict", "POST", data=bytes(MAX_UPLOAD + 1)).text


def test_the_answers_shown_are_those_that_training_stores(run):
    stored = StoredRun.open(run, {})
    assert judge_again(stored, {})[0].files == stored.findings.files
    twin = stored.catalogue.paths.index("=1+1/twin.jpg")
    answers = {0: OUTLIER, 1: 2, twin: OUTLIER, len(stored.findings.files) - 1: 2}
    revision, _ = judge_again(stored, answers)
    store_again(stored, answers)
    after = StoredRun.open(run, {})
    assert (revision.files, revision.to_label) == (after.findings.files, after.findings.to_label)
    assert [x._replace(confidence=0) for x in revision.tests] == [
        x._replace(confidence=0) for x in after.findings.tests
    ]
    for metrics in (revision.metrics, after.findings.metrics):
        del metrics["states"][-1]["time"]
    assert revision.metrics.items() <= after.findings.metrics.items()
    assert after.findings.answers == answers
    held_out = [one.path for one in revision.files if one.held_out]
    assert held_out == ["blue/leak.jpg"]  # Its twin is dropped, so blue/1.jpg trains.


def test_accepting_copies_across_classes_changes_nothing(run):
    session = Session(run, {})
    twins = [row_of(session, path) for path in ("blue/1.jpg", "=1+1/twin.jpg")]
    other = row_of(session, "blue/2.jpg")
    assert [row for row, *_ in session.decide(session.edition, [*twins, other], "accept")] == [
        other
    ]
    assert len(session.decide(session.edition, twins[:1], "keep")) == 1


def test_files_that_were_gone_past_are_not_asked_again(bad_query, monkeypatch):
    monkeypatch.setattr("fopro_jax.app.session._save", Mock())
    monkeypatch.setattr("fopro_jax.app.session.judge_again", lambda run, _: (run.findings, None))
    session, view = Session(bad_query, {}), View(source="web")
    asked = session.rows(view, "asking").tolist()
    session.decide(session.edition, [asked[5]], "drop")
    session.apply()
    again = set(session.rows(view, "asking").tolist())
    assert not again & set(asked[:6])
    assert again & set(asked[6:])


def test_a_save_that_fails_is_reported_and_can_be_tried_again(run):
    session = Session(run, {})
    session.decide(session.edition, [0], "drop")
    with run_folder.claim(run, session.run.record, overwrite=False):
        session.apply()
        session._saving.exception()
    assert "Another run is using" in session.state()["saveProblem"]
    session.apply()
    session.close()
    assert (session.state()["saveProblem"], session.run.findings.answers) == ("", {0: OUTLIER})


def test_answers_never_pass_to_another_picture(task, tmp_path, table):
    data, run = shutil.copytree(task.root, tmp_path / "data"), tmp_path / "run"
    task.train(run, data)
    session, _, call = connect(run)
    edition, row = session.edition, row_of(session, "blue/5.jpg")
    session.decide(edition, [row, row_of(session, "blue/6.jpg")], "drop")
    shutil.copy(data / "test/blue/1.jpg", data / "web/blue/5.jpg")
    assert "another picture" in call(f"/pictures/{row}/large").text
    with pytest.raises(FoproError, match="Pictures have changed"):
        store_again(session.run, session.choices.by_row)

    (data / "web/<b>red/0.jpg").unlink()
    task.train(run, data)
    with pytest.raises(FoproError, match="updated with other files"):
        session.decide(edition, [row], "keep")
    assert session.state()["answers"] == [(row_of(session, "blue/6.jpg"), OUTLIER)]
    assert len(table(run / "corrections.csv")) == 2


def test_a_trainers_run_can_be_corrected(task, tmp_path, table):
    settings = {"method": "vanilla", "epochs": (1, 0, 0, 0), "batch_size": 16, "min_epoch_steps": 2}
    task.train(tmp_path, settings=settings, unlabelled=None)
    session, _, call = connect(tmp_path)
    assert session.state()["can"] == {
        "like": True,
        "words": False,
        "predict": True,
        "apply": False,
    }
    asked = session.rows(View(source="web"), "asking").tolist()
    acceptable = np.sum(~session.table.is_ambiguous[asked])
    assert len(asked) == 24 and len(session.decide(session.edition, asked, "accept")) == acceptable
    assert len(table(tmp_path / "corrections.csv")) == acceptable
    assert len(call("/api/files/0/company").json["trusted"]) == 3
    assert "Run its command again" in call("/api/apply", "POST").text
    photo = (task.root / "test/blue/0.jpg").read_bytes()
    assert len(call("/api/predict", "POST", data=photo).json["top"]) == 3


@pytest.mark.parametrize("form", ["list", "one class"])
def test_a_cleaned_list_or_folder_can_be_reviewed(task, tmp_path, table, form):
    web, run = task.root / "web/<b>red", tmp_path / "run"
    if form == "list":
        rows = (f"{file},{file.parent.name}\n" for file in task.root.glob("web/*/?.jpg"))
        (web := tmp_path / "list.csv").write_text("path,label\n" + "".join(rows))
    fopro_jax.clean(web, workdir=run, config=StoredRun.open(task.trained, {}).plan.config)
    session, _, call = connect(run)
    assert call("/pictures/0/small").mimetype == "image/jpeg"
    session.decide(session.edition, [0], "drop")
    session.apply()
    session.close()
    state = session.state()
    assert (state["saveProblem"], state["lost"], state["can"]["predict"]) == ("", [], False)
    assert table(run / "labels.csv")[f"web:{session.table.files[0].path}"] == ("outlier", "")


def test_what_is_no_run_says_what_to_do(run, serve, tmp_path, capsys):
    released = Path(__file__).parents[1] / "fixtures/format_1/project/corrected"
    for arguments, advice in [
        ([tmp_path / "nothing"], "Give the --workdir"),
        ([released], "again with --overwrite"),
        ([run, "--web", tmp_path / "nothing"], "Cannot find"),
        ([run, "--port", serve(run).port], "Choose another --port"),
    ]:
        assert main(["review", "--no-browser", *map(str, arguments)]) == 2
        assert advice in capsys.readouterr().err


def test_colab_gets_its_own_frame_and_still_needs_the_token(run, monkeypatch):
    output = Mock()
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(output=output))
    with fopro_jax.open_review(run) as app:
        app._ipython_display_()
        (port,), options = output.serve_kernel_port_as_iframe.call_args
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.addheaders = [("Host", "proxy.test")]
        with direct.open(f"http://127.0.0.1:{port}{options['path']}") as reply:
            assert b"fopro review" in reply.read()
        with pytest.raises(OSError, match="403"):
            direct.open(f"http://127.0.0.1:{port}/")
    with pytest.raises(OSError, match="refused"):
        direct.open(app.url)


def test_words_rank_the_filtered_files_by_cosine(run, monkeypatch):
    session, _, call = connect(run)
    assert "reads no words" in call("/api/rows", query={"words": "sky"}).text
    features = session.run.encoded.features[:].astype(float)
    sky = features[row_of(session, "blue/7.jpg")]
    text = Mock(describe=lambda texts, width, keep: {"sky": sky[None]}[texts[0]], logits=(100, 0))
    monkeypatch.setattr("fopro_jax.jobs.plan.Plan.text", text)
    found = call("/api/rows", query={"words": "sky", "source": "real", "most": 5}).json["rows"]
    trusted = np.flatnonzero(session.run.findings.roles == 1)
    assert found == sorted(trusted, key=lambda row: -features[row] @ sky)[:5]


def test_every_reason_can_be_filtered_by():
    reasons = {_explain(0, label, "x", reason) for label in (OUTLIER, 0, 1) for reason in Reason}
    assert all(text.startswith(tuple(REASONS.values())) for text in reasons - {""})


@pytest.mark.parametrize("seed", range(3))
def test_questions_go_to_verdicts_that_their_neighbours_contradict(seed):
    """Rows 0 to 2 are kept junk, and 0 and 1 are copies. Row 3 is a right file that was dropped."""
    rng, given = np.random.default_rng(seed), np.arange(120) % 2
    shown = np.where(np.isin(np.arange(120), [0, 1, 2]) | (np.arange(120) >= 90), 2, given)
    features = rng.normal(size=(3, 64))[shown] + rng.normal(size=(120, 64))
    features[1] = features[0]
    labels = np.where((np.arange(120) >= 90) | (np.arange(120) == 3), OUTLIER, given)
    given[1] = labels[1] = 0
    scores = np.where(labels == OUTLIER, 0.4, 0.9)
    asked = worth_asking(np.arange(120), scores, given, labels, features, 200).tolist()
    assert {2, 3} < set(asked[:3]) and not {0, 1} <= set(asked[:100])
    assert sorted(asked) == list(range(120))
