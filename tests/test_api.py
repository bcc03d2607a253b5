"""The HTTP API: its answers, and what it refuses."""

import asyncio
import base64
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from builders import orientation
from PIL import Image

import fieldlens
from fieldlens.runtime import Model
from fieldlens.server import create_app, intake, uploads
from fieldlens.server.intake import Limits

TOKEN = "a-token-for-tests"


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def api(serving, run):
    limits = "--max-megabytes=1", "--max-megapixels=4"
    address = serving("--model", run.path, "--model", "fruit", *limits)
    assert address.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def photo(orchard):
    return orchard / "test/images/test004.jpg"


def boxes(response):
    return np.reshape([list(one.values())[2:] for one in response.json()["detections"]], (-1, 4))


def test_a_body_or_a_form_gives_what_python_does(api, model, photo):
    found, answer = model(photo), api.post("/api/detect", content=photo.read_bytes())
    assert boxes(answer) == pytest.approx(found.xyxy, abs=0.01)
    counts = {name: int((found.class_ids == n).sum()) for n, name in enumerate(model.names)}
    expected = {
        "model": "fruit",
        "width": 320,
        "height": 256,
        "total": len(found),
        "counts": counts,
    }
    assert answer.json().items() >= expected.items()
    form = api.post("/api/detect", files={"file": ("../../x.jpg", photo.read_bytes())})
    assert form.json() == answer.json()
    surer = api.post("/api/detect?conf=0.99", content=photo.read_bytes())
    assert surer.json()["total"] < len(found)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "HEIF"])
def test_other_formats_are_read_upright(api, model, photo, kind):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    turned = Image.open(photo).rotate(90, expand=True)
    content = (
        encoded(turned, kind, exif=orientation(6).tobytes(), quality=95)
        if kind != "TIFF"
        else encoded(turned, kind, exif=orientation(6))
    )
    best = boxes(api.post("/api/detect", content=content))
    assert abs(best - model(photo).xyxy[0]).max(axis=1).min() < 2
    assert Image.open(io.BytesIO(api.post("/api/picture", content=content).content)).size == (
        320,
        256,
    )


def test_weeds_are_those_of_python(api, model, photo):
    answer = api.post("/api/weeds?mask=true&crop=pear", content=photo.read_bytes()).json()
    found = fieldlens.WeedMapper(model, crop="pear")(photo)
    assert [weed["area"] for weed in answer["weeds"]] == found.areas.tolist() != []
    assert (np.array(Image.open(io.BytesIO(base64.b64decode(answer["mask"])))) == found.mask).all()


def test_models_are_named_apart_and_show_no_path(api, run):
    listing = api.get("/api/models")
    named = {one["name"]: one["classes"] for one in listing.json()["models"]}
    assert named == {"fruit": ["apple", "pear"], "fruit-2": ["fruit"]}
    assert run.path.parent.name not in listing.text
    assert api.get("/api/health").json() == {"status": "ok", "requests": 0}


def test_clients_at_once_each_get_their_own_answer(api, orchard):
    sizes = [(320, 256), (800, 640)]
    paths = sorted(orchard.glob("test/images/*"))
    photos = [encoded(Image.open(path).resize(size), "JPEG") for path in paths for size in sizes]

    def ask(content):
        return api.post("/api/detect", content=content).json()

    alone = [ask(content) for content in reversed(photos)][::-1]
    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(ask, photos * 3)) == alone * 3


def test_the_openapi_docs_describe_the_real_answers(api, photo):
    schemas = api.get("/openapi.json").json()["components"]["schemas"]
    for route, whole, rows, part in [
        ("detect", "Found", "detections", "Detection"),
        ("weeds", "Weeds", "weeds", "Weed"),
    ]:
        answer = api.post(f"/api/{route}", content=photo.read_bytes()).json()
        assert answer.keys() == schemas[whole]["properties"].keys()
        assert answer[rows][0].keys() == schemas[part]["properties"].keys()
    assert "POST /api/weeds" in api.get("/docs").text


SMALL = encoded(Image.new("RGB", (64, 64)))
NOISE = encoded(Image.effect_noise((200, 200), 60), "JPEG")


@pytest.mark.parametrize(
    ("route", "content", "status", "code"),
    [
        ("detect", b"", 415, "not_a_photo"),
        ("detect", b"/etc/hostname", 415, "not_a_photo"),
        ("detect", NOISE[:5000], 415, "not_a_photo"),
        ("detect", encoded(Image.new("RGB", (8, 8)), "EPS"), 415, "not_a_photo"),
        ("detect", bytes(1_000_001), 413, "too_large"),
        ("detect", [bytes(300_000)] * 4, 413, "too_large"),
        ("detect", encoded(Image.new("1", (2001, 2000))), 413, "too_many_pixels"),
        ("detect", encoded(Image.new("1", (200_000, 1))), 413, "too_many_pixels"),
        ("weeds", encoded(Image.new("1", (15_000, 15_000))), 413, "too_many_pixels"),
        ("detect?scale=16", NOISE, 413, "too_many_pixels"),
        ("detect?conf=7", SMALL, 400, "bad_request"),
        ("detect?scale=nan", SMALL, 400, "bad_request"),
        ("weeds?crop=kale", SMALL, 400, "bad_request"),
        ("detect?model=/tmp", SMALL, 404, "no_model"),
    ],
    ids=lambda value: "" if isinstance(value, bytes | list) else None,
)
def test_refusals_name_their_cause(api, route, content, status, code):
    body = iter(content) if isinstance(content, list) else content
    response = api.post(f"/api/{route}", content=body)
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert api.get("/api/health").json()["requests"] == 0


@pytest.mark.parametrize("path", ["/..%2Fapp.py", "/%2Fetc%2Fhostname", "/docs.html"])
def test_only_the_pages_own_files_are_served(api, path):
    assert api.get(path).status_code == 404


def asking(app, host):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=f"http://{host}")


BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    ("token", "host", "headers", "status"),
    [
        (None, "localhost:8000", {}, 200),
        (None, "[::1]:8000", {"Origin": "http://[::1]:8000"}, 200),
        (None, "rebound.example", {"Origin": "http://rebound.example"}, 403),
        (None, "127.0.0.1.example", {}, 403),
        (None, "192.0.2.7", {}, 403),
        (None, "localhost:8000", {"Origin": "http://localhost:3000"}, 403),
        (None, "localhost", {"Origin": "null"}, 403),
        (TOKEN, "192.0.2.7", BEARER, 200),
        (TOKEN, "barn.example", BEARER, 200),
        (TOKEN, "rebound.example", BEARER, 403),
        (TOKEN, "localhost", {}, 401),
        (TOKEN, "192.0.2.7", {"Authorization": "Bearer é".encode()}, 401),
    ],
)
def test_who_may_ask(model, token, host, headers, status):
    client = asking(create_app({"m": model}, token=token, hosts=["Barn.example"]), host)
    assert (
        asyncio.run(client.post("/api/detect", content=SMALL, headers=headers)).status_code
        == status
    )


@pytest.mark.parametrize("options", [{"host": "0.0.0.0"}, {"allowed_hosts": ["barn.example"]}])
def test_a_server_that_others_can_reach_makes_up_a_token(run, monkeypatch, options):
    apps, addresses = [], []
    monkeypatch.setattr("uvicorn.Server.run", lambda server, _: apps.append(server.config.app))
    fieldlens.serve(run, port=0, token="", on_ready=addresses.append, **options)
    client, token = asking(apps[0], "localhost"), addresses[0].split("#token=")[1]
    for given, status in ((token, 200), ("", 401)):
        headers = {"Authorization": f"Bearer {given}"}
        assert asyncio.run(client.get("/api/health", headers=headers)).status_code == status


def test_a_full_queue_refuses_the_rest_and_recovers(model):
    gate = threading.Event()
    held = Model(lambda batch: gate.wait() and model.network(batch), model.info, "held")
    client = asking(create_app({"m": held}, limits=Limits(requests=5)), "localhost")

    async def crowd():
        asked = [asyncio.create_task(client.post("/api/detect", content=SMALL)) for _ in range(8)]
        try:
            while sum(task.done() for task in asked) < 3:
                await asyncio.sleep(0.01)
            assert (await client.get("/api/health")).json()["requests"] == 5
        finally:
            gate.set()
        return [*await asyncio.gather(*asked), await client.post("/api/detect", content=SMALL)]

    responses = asyncio.run(asyncio.wait_for(crowd(), 60))
    assert [response.status_code for response in responses] == [200] * 5 + [503] * 3 + [200]
    assert responses[5].headers["Retry-After"] == "1"


@pytest.fixture(scope="module")
def fruit():
    return fieldlens.load()


@pytest.fixture
def clock(monkeypatch):
    """The seconds that uploads go by, which only the test moves."""
    now = [0.0]
    monkeypatch.setattr(uploads, "monotonic", lambda: now[0])
    monkeypatch.setattr(uploads, "_STALLED_SECONDS", 0.01)
    return now


async def stall(client, count, sent):
    """Start uploads that announce a megabyte, send so many bytes, and then wait for ever."""
    stopped = asyncio.Semaphore(0)

    async def body():
        yield bytes(sent)
        stopped.release()
        await asyncio.Event().wait()

    tasks, headers = [], {"Content-Length": "1000000"}
    for _ in range(count):
        tasks.append(
            asyncio.create_task(client.post("/api/detect", content=body(), headers=headers))
        )
        await stopped.acquire()
    return tasks


def test_stalled_uploads_take_no_place_in_the_queue_and_end_in_time(fruit, clock):
    client = asking(create_app({"m": fruit}, limits=Limits(1, requests=2)), "localhost")

    async def scene():
        stalled = await stall(client, 20, sent=100)
        assert (await client.post("/api/detect", content=SMALL)).status_code == 200
        assert not any(task.done() for task in stalled)
        clock[0] += 31
        assert {one.json()["code"] for one in await asyncio.gather(*stalled)} == {"too_slow"}

    asyncio.run(asyncio.wait_for(scene(), 20))


def test_uploads_give_up_their_memory_once_they_have_stalled(fruit, clock):
    client = asking(create_app({"m": fruit}, limits=Limits(1)), "localhost")

    async def scene():
        stalled = await stall(client, 8, sent=999_999)
        assert (await client.post("/api/detect", content=SMALL)).json()["code"] == "busy"
        clock[0] += 2
        assert (await client.post("/api/detect", content=SMALL)).status_code == 200
        done, _ = await asyncio.wait(stalled, return_when=asyncio.FIRST_COMPLETED)
        assert [task.result().status_code for task in done] == [408]

    asyncio.run(asyncio.wait_for(scene(), 20))


@pytest.mark.parametrize(("side", "scale"), [(400, 0.5), (100, 4)])
def test_large_photos_take_turns_and_small_ones_pass_them(fruit, monkeypatch, side, scale):
    monkeypatch.setattr(intake, "_LARGE_PIXELS", 100_000)
    gate, entered = threading.Event(), []

    def network(batch):
        if batch.shape[1] > 64:
            entered.append(batch.shape)
            gate.wait()
        return fruit.network(batch)

    client = asking(create_app({"m": Model(network, fruit.info, "held")}), "localhost")
    route, large = f"/api/detect?scale={scale}", encoded(Image.new("RGB", (side, side)))

    async def scene():
        asked = [asyncio.create_task(client.post(route, content=large)) for _ in range(4)]
        try:
            while not entered or (await client.get("/api/health")).json()["requests"] < 4:
                await asyncio.sleep(0.01)
            assert (await client.post("/api/detect?scale=1", content=SMALL)).status_code == 200
            assert len(entered) == 1
        finally:
            gate.set()
        assert [one.status_code for one in await asyncio.gather(*asked)] == [200] * 4

    asyncio.run(asyncio.wait_for(scene(), 20))


def test_running_out_of_memory_is_one_refusal_and_the_server_goes_on(fruit):
    def network(_batch):
        raise RuntimeError("Failed to allocate 201326592 bytes of memory")

    greedy = Model(network, fruit.info, "greedy")
    client = asking(
        create_app({"greedy": greedy, "m": fruit}, limits=Limits(requests=1)), "localhost"
    )
    refused = asyncio.run(client.post("/api/weeds", content=SMALL))
    assert (refused.status_code, refused.json()["code"]) == (503, "out_of_memory")
    assert asyncio.run(client.post("/api/detect?model=m", content=SMALL)).status_code == 200
