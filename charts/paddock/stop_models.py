"""Delete every service and pod that Paddock has made in a namespace, and wait for the pods to end.

The chart runs this after an uninstall: `python stop_models.py API_URL ACCOUNT_FOLDER`.
"""

import ssl
import sys
import time
from pathlib import Path

import httpx

url, account = sys.argv[1], Path(sys.argv[2])
namespace = (account / "namespace").read_text()
pods = f"/api/v1/namespaces/{namespace}/pods"
owners = (
    f"/apis/serving.kserve.io/v1beta1/namespaces/{namespace}/inferenceservices",
    f"/apis/apps/v1/namespaces/{namespace}/deployments",
)

with httpx.Client(
    base_url=url,
    headers={"Authorization": f"Bearer {(account / 'token').read_text()}"},
    params={"labelSelector": "paddock/installation"},
    verify=ssl.create_default_context(cafile=account / "ca.crt"),
    trust_env=False,
    timeout=60,
) as api:
    while True:
        for path in (*owners, pods):
            # A cluster without KServe does not know its kind.
            if (answer := api.delete(path)).status_code != httpx.codes.NOT_FOUND:
                answer.raise_for_status()
        if not api.get(pods).raise_for_status().json()["items"]:
            break
        time.sleep(2)
