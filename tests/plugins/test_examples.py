"""The two plugins in examples/, installed as an outsider's would be."""

import base64
import io
import json
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

import npucore
from support.models import parse
from support.pictures import write_squares

EXAMPLES = Path(__file__).parents[2] / "examples"
KEY = "sk-test-0123456789"

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("installed")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    packages = [EXAMPLES / "npucore-openvino", EXAMPLES / "npucore-crosscheck"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
    subprocess.run([*pip, *packages, "openvino", "urllib3"], check=True)
    return folder


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)


def test_openvino_conforms_and_runs_lite0(real_data, tmp_path, monkeypatch):
    results = npucore.plugin_test("openvino").results
    assert [o for o in results if o.status not in {"pass", "unsupported"}] == []
    monkeypatch.chdir(real_data)
    config = {
        "model": "models/efficientnet_lite0.onnx",
        "calibration": {"path": "imagenet/calibration", "limit": 50},
        "evaluation": {"path": "imagenet/evaluation", "limit": 50},
        "preprocess": [{"center_crop": 224}, {"normalize": {"mean": 127, "std": 128}}],
        "backends": [
            "openvino",
            {"backend": "openvino", "name": "npu", "options": {"device": "npu"}},
        ],
    }
    cpu, npu = npucore.compare(config, tmp_path / "out").results
    assert cpu.metrics["sqnr_db"] > 22
    assert cpu.latency.source == "measured"
    assert npu.status == "unavailable" or npu.executed_on == "device"


class Service(BaseHTTPRequestHandler):
    """Names the image's colour, after any replies that the test has queued."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body["model"]))
        url = body["messages"][0]["content"][1]["image_url"]["url"]
        image = Image.open(
            io.BytesIO(base64.b64decode(url.removeprefix("data:image/jpeg;base64,")))
        )
        levels = image.resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))
        colour = ("red", "green", "purple")[levels.index(max(levels))]
        usual = 200, {"choices": [{"message": {"content": f"A {colour} square, for {KEY}."}}]}
        status, reply = self.server.queued.pop(0) if self.server.queued else usual
        if status is None:
            time.sleep(1)
            return
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.seen, server.queued = [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def crosscheck(workspace, service, monkeypatch):
    monkeypatch.setenv("CROSSCHECK_API_KEY", KEY)
    text = "(float[1,3,48,64] x) => (float[1,3] y) { p = GlobalAveragePool (x) y = Flatten (p) }"
    write_squares(workspace.use(parse(text)).path)
    (workspace.path / "names.txt").write_bytes(b"\xef\xbb\xbfcrimson, red\r\ngreen\r\nblue\r\n")

    def run(*rows, **options):
        settings = {"url": f"http://127.0.0.1:{service.server_port}/v1", "model": "seer", "top": 1}
        settings |= {"log": "log.jsonl", "class_names": "names.txt"} | options
        keys = {"calibration": None, "evaluation": "images", "quantization": {"precision": "fp32"}}
        config = workspace.config(*rows, **keys, extensions={"crosscheck": settings})
        row = npucore.compare(config, workspace.out).results[0]
        assert not any(
            KEY.encode() in f.read_bytes() for f in workspace.path.rglob("*") if f.is_file()
        )
        return row, [
            json.loads(line) for line in (workspace.path / "log.jsonl").read_text().splitlines()
        ]

    return run


def test_each_image_is_asked_about_once_and_logged_for_each_row(crosscheck, service):
    service.queued = [(503, {}), (429, {})]
    row, lines = crosscheck("ort", {"backend": "ort", "name": "again"})
    assert service.seen == [("/v1/chat/completions", f"Bearer {KEY}", "seer")] * 8
    assert [line["agree"] for line in lines] == [True, True, False] * 4
    assert (lines[0]["labels"], lines[0]["runtime"], row.warnings) == (
        ["crimson, red"],
        row.executor,
        (),
    )


@pytest.mark.parametrize(
    ("queued", "words", "requests"),
    [
        ([(401, {"error": f"bad key {KEY}"})], "401. Put a valid key in CROSSCHECK_API_KEY", 1),
        ([(200, {"choices": []})], "no choices", 6),
        ([(500, {})] * 9, "answered 500", 2),
        ([(None, None)] * 9, "did not answer in 0.3 s", 2),
    ],
)
def test_a_failing_service_is_explained_and_harms_no_result(
    queued, words, requests, crosscheck, service
):
    service.queued = list(queued)
    row, lines = crosscheck(retries=1, timeout=0.3)
    assert (row.status, len(service.seen), lines[0]["agree"]) == ("ok", requests, None)
    assert words in row.warnings[0]


def test_a_refused_connection_is_explained_and_there_is_no_default_address(crosscheck):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        row, _ = crosscheck(url=f"http://127.0.0.1:{closed.getsockname()[1]}", retries=0)
    assert "refused the connection" in row.warnings[0]
    with pytest.raises(npucore.InputError, match=r"crosscheck\.url: this key is required"):
        crosscheck(url=None)
