TOKEN = "a-token-that-only-these-tests-use"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def refusal(response):
    return response.status_code, response.json()["code"]
