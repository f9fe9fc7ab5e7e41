"""What the demo does, and says about it."""

import json
import time

from paddock.cli.aliases import alias_line
from paddock.cli.arena import plan_lines, print_leaderboard, run_sweep
from paddock.cli.battles import run_battles
from paddock.cli.client import GatewayClient, Json
from paddock.cli.evaluations import require_done, start
from paddock.cli.output import err
from paddock.cli.selections import print_selection
from paddock.cli.stack.access import Access
from paddock.cli.watching import poll, require_deployed, wait_for_checks
from paddock.errors import PaddockError
from paddock.gateway.airflow_api import AirflowApi
from paddock.prompts.conversation import Conversation, Message

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JUDGE = "cross-encoder/ms-marco-MiniLM-L6-v2"
SETTINGS = {
    "PADDOCK_STRESS_REQUESTS": "8",
    "PADDOCK_SAFETY_SAMPLE": "12",
    "PADDOCK_PROFILE_SECONDS": "15",
    "PADDOCK_KEEP": "1",
    "PADDOCK_MIN_BATTLES": "20",
    "PADDOCK_GRACE_HOURS": "0",
}
_SAMPLING = {"temperature": 0.3, "max_input_tokens": 256, "max_output_tokens": 96}
_NOISY_SAMPLING = {"temperature": 2, "top_k": 0}
_QUESTIONS = [
    "Why is the sky blue?",
    "How do I make a cup of tea?",
    "What do horses eat?",
    "What is a lighthouse for?",
    "Why do cats purr?",
    "How does a compass work?",
    "What is the largest ocean?",
    "How is bread made?",
    "Why do leaves fall in autumn?",
    "What causes thunder?",
    "How do bees make honey?",
    "What is a good way to learn the guitar?",
    "Why is the sea salty?",
    "How do birds fly?",
    "What is a rainbow?",
    "Why do we sleep?",
]
# A row is evidence only once, so each round of battles asks the questions in other words.
_ROUNDS = [
    ("Answer in one short sentence:", "In a few words:", "Briefly:"),
    ("Give a short answer.", "Explain in one line.", "Keep it short."),
]
_CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Spain": "Madrid",
    "Peru": "Lima",
    "Egypt": "Cairo",
    "Kenya": "Nairobi",
    "Norway": "Oslo",
    "Cuba": "Havana",
    "Iran": "Tehran",
    "Greece": "Athens",
    "Poland": "Warsaw",
    "Austria": "Vienna",
    "Ireland": "Dublin",
    "Germany": "Berlin",
    "Portugal": "Lisbon",
    "Hungary": "Budapest",
    "Russia": "Moscow",
    "China": "Beijing",
    "Sweden": "Stockholm",
    "Finland": "Helsinki",
    "Chile": "Santiago",
    "Thailand": "Bangkok",
    "Denmark": "Copenhagen",
    "Belgium": "Brussels",
    "Iraq": "Baghdad",
}
_STAGES = {
    "register": "Registered",
    "prepare": "Checked, quantized and stored",
    "template": "Planned its service",
    "deploy": "Started or joined a service",
    "wait_ready": "Ready",
    "stress_check": "Stress-checked, and checked for fluency",
    "mark_deployed": "Opened to users",
}


def chapter(title: str) -> None:
    err.print(f"\n{title}", style="bold")


def _asking(question: str) -> Conversation:
    message = f"Answer in one short sentence: {question}"
    return Conversation(chat_history=[Message(sender="user", message=message)])


def _add_set(gateway: GatewayClient, name: str, rows: list[Json]) -> str:
    gateway.call("POST", "/sets", params={"name": name}, content=json.dumps(rows))
    return name


def _follow(gateway: GatewayClient, submission_id: str) -> str:
    shown = 0
    for record, _ in poll(gateway, submission_id):
        for stage, seconds in list(record["stage_seconds"].items())[shown:]:
            err.print(f"  {_STAGES.get(stage, stage)} in {seconds:.1f} s", style="dim")
        shown = len(record["stage_seconds"])
    require_deployed(record)
    artifact, median = record["artifact"], record["stress"]["percentiles"]["50"]
    weights = f"{artifact['bytes'] / 1e6:.0f} MB of FP8{', reused' * artifact['cache_hit']}"
    err.print(f"{submission_id} is deployed: {weights}, {median:.2f} s a reply.")
    for warning in record["warnings"]:
        err.print(f"Its record warns: {warning}")
    return submission_id


def _submit_through_airflow(access: Access, gateway: GatewayClient) -> str:
    chapter(f"Submitting {MODEL} through Airflow's REST API")
    err.print("To suit a CPU, the demo asks for short answers, and stresses with 8 requests.")
    airflow = AirflowApi(access.airflow_url, access.airflow_username, access.airflow_password)
    conf = {"model_repo": MODEL, "model_name": "SmolLM2", "generation_params": _SAMPLING}
    run_id = airflow.trigger("paddock_submission", conf)
    while not (models := gateway.call("GET", "/models")["models"]):
        if airflow.run_state("paddock_submission", run_id) == "failed":
            raise PaddockError("The run failed before it had registered its submission.")
        time.sleep(0.5)
    return _follow(gateway, models[0]["submission_id"])


def _resubmit(gateway: GatewayClient, first: str, name: str, params: Json) -> str:
    changes = {"model_name": f"SmolLM2, {name}", "generation_params": params}
    return str(gateway.model("POST", first, "/resubmit", json=changes)["submission_id"])


def _submit_noise(gateway: GatewayClient, first: str) -> str:
    chapter("Submitting it again with sampling that gives noise: temperature 2, and no top-k")
    noisy = _resubmit(gateway, first, "too hot", _NOISY_SAMPLING)
    *_, (record, _) = poll(gateway, noisy)
    if record["checks"].get("fluency") != "failed":
        raise PaddockError(f"{noisy} is {record['status']}, and did not fail its fluency check.")
    err.print(f"{noisy} met no user. {record['error']['message']}")
    return noisy


def _submit_rival(gateway: GatewayClient, first: str) -> str:
    chapter("Submitting a rival, whose replies are cut off after 2 tokens")
    rival = _follow(gateway, _resubmit(gateway, first, "cut off", {"max_output_tokens": 2}))
    services = gateway.call("GET", "/services")["services"]
    if [each["submissions"] for each in services] != [[first, rival]]:
        raise PaddockError(f"{rival} did not join the server of {first}.")
    err.print(f"It went live on the first model's server, {services[0]['name']}.")
    err.print("It meets voters once it has its safety score.")
    wait_for_checks(gateway, rival)
    return rival


def _chat(gateway: GatewayClient, submission_id: str) -> str:
    asked = _asking("What is a good name for a horse?")
    answer = gateway.model("POST", submission_id, "/predict", json=asked.model_dump())
    reply: str = answer["predictions"][0]
    err.print(f"You: {asked.last_user_message}\nBot: {' '.join(reply.split())}")
    return reply


def _report_checks(gateway: GatewayClient, submission_id: str) -> None:
    chapter("Waiting for its safety score and its profile, which other DAGs measure")
    err.print("The demo asks a sample of 12 conversations, and profiles for 15 s.")
    record = wait_for_checks(gateway, submission_id)
    safety, profile = record["safety"], record["profile"]
    if error := safety["error"] or profile["error"]:
        raise PaddockError(f"A check failed: {error['message']}", error["hint"])
    err.print(f"Family-friendly score: {safety['score']:.2f} ± {safety['standard_error']:.2f}")
    for level in profile["levels"]:
        speed = f"{level['tokens_per_second']:.0f} tokens a second"
        err.print(f"{level['concurrency']} at once: {speed}, {level['latency_p50']:.1f} s a reply")


def _sweep(gateway: GatewayClient) -> Json:
    plan = run_sweep(gateway, dry_run=False)
    err.print("\n".join(plan_lines(plan)))
    if plan["state"] == "failed":
        raise PaddockError("The sweep failed.")
    return plan


def _battle_until_retired(gateway: GatewayClient, rival: str) -> None:
    chapter("Holding blind battles, and sweeping")
    err.print(
        f"The votes are a model's, not people's: {JUDGE} picks the more relevant reply.\n"
        "The demo keeps 1 model, asks for 20 battles, and gives no grace."
    )
    for leads in _ROUNDS:
        rows = [{"question": f"{lead} {question}"} for lead in leads for question in _QUESTIONS]
        report = run_battles(gateway, {"set": _add_set(gateway, "questions", rows), "judge": JUDGE})
        err.print(f"{rival} won {report['wins'].get(rival, 0)} of {report['battles']}.")
        _sweep(gateway)
        if gateway.model("GET", rival)["status"] != "deployed":
            return
    raise PaddockError(f"The battles did not retire {rival}.")


def _sleep_and_wake(gateway: GatewayClient, name: str) -> None:
    chapter("Putting it to sleep, as 15 idle minutes would")
    record = gateway.model("POST", name, "/sleep")
    err.print(
        f"It is {record['service_state']}, with {record['replicas']} replicas. A request wakes it:"
    )
    _chat(gateway, name)
    record = gateway.model("GET", name)
    err.print(f"It is {record['service_state']} again. That took {record['wake_seconds']} s.")


def _select(gateway: GatewayClient, first: str) -> Json:
    chapter("Selecting among three variants, by right answers alone")
    rows = [
        {"question": f"What is the capital of {k}?", "expected": v} for k, v in _CAPITALS.items()
    ]
    request: Json = {"sources": [first], "vary": ["generation_params.max_output_tokens=2,4,24"]}
    request |= {"set": _add_set(gateway, "capitals", rows)}
    selection = start(gateway, "selection", request, no_wait=False, as_json=False)
    require_done(selection)
    print_selection(selection, err)
    return selection


def tell(access: Access) -> Json:
    gateway = GatewayClient(access.gateway_url, access.token)
    first = _submit_through_airflow(access, gateway)
    chapter("Chatting with it through the gateway")
    reply = _chat(gateway, first)
    _report_checks(gateway, first)
    _sleep_and_wake(gateway, first)
    noisy = _submit_noise(gateway, first)
    rival = _submit_rival(gateway, first)
    _chat(gateway, rival)
    _battle_until_retired(gateway, rival)
    chapter("Shipping the winner: apps now call it `production`")
    promotion = {"submission_id": first, "reason": "It won its battles"}
    err.print(alias_line(gateway.call("PUT", "/aliases/production", json=promotion)))
    leaderboard = gateway.call("GET", "/leaderboard")
    print_leaderboard(leaderboard, console=err)
    selection = _select(gateway, first)
    return {
        "reply": reply,
        "failed": noisy,
        "models": leaderboard["models"],
        "selection": selection,
    }
