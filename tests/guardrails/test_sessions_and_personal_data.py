"""Session tokens, bracketed passwords, and personal data in national formats."""

import json

import pytest

from turnlog.guardrails import Rules, scrubber_for

TOKEN, PASSWORD, LUHN_NUMBER = "k8Fq2LmZ9xWv4TbN7cYh3RdP", "Otter4471x", "4532015112830366"
scrub = scrubber_for(Rules()).scrub
scrub_pii = scrubber_for(Rules(pii=True)).scrub


@pytest.mark.parametrize("name", ["session", "sid", "sessionid", "user_session", "SID"])
@pytest.mark.parametrize("token", [TOKEN, "9f86d081884c7d659a2feaa0c55ad015", f"s%3A{TOKEN}.Zx9"])
def test_session_token_is_removed(name: str, token: str) -> None:
    for value in ({name: token}, json.dumps({name: token}), f"{name}={token}", f"{name}: {token}"):
        assert token not in str(scrub([value, f"Retrying with {token}"]))


@pytest.mark.parametrize(
    "value",
    [
        {"session": "f47ac10b-58cc-4372-a567-0e02b2c3d479"},
        {"session": "support-2027-01-08T13:00:00Z"},
        {"session": {"id": TOKEN, "device": "iPhone15ProMax2023"}},
        {"session_id": TOKEN},
        {"sid": "SM9f86d081884c7d659a2feaa0c55ad015"},
        {"sid": "S-1-5-21-3623811015-3361044348-30300820-1013"},
        {"Sid": "AllowPublicReadGetObject1"},
    ],
)
def test_session_identifier_is_kept(value: object) -> None:
    assert scrub(value) == value


def test_conversation_id_survives_copy_under_session() -> None:
    scrubbed = scrub({"turnlog.conversation.id": TOKEN, "arguments": {"session": TOKEN}})
    assert scrubbed["turnlog.conversation.id"] == TOKEN


@pytest.mark.parametrize("brackets", ["()", "[]", "{}", "<>", "（）", "【】"])
@pytest.mark.parametrize(
    "template",
    ["My password is {}.", "password: {}", "I used my password {} today", "密码是{}", "pwd={}"],
)
def test_repeat_of_bracketed_password_is_removed(template: str, brackets: str) -> None:
    message = template.format(brackets[0] + PASSWORD + brackets[1])
    scrubbed = scrub([message, f"{PASSWORD} was refused"])
    assert PASSWORD not in scrubbed[0]
    assert scrubbed[1] == "[redacted] was refused"


@pytest.mark.parametrize(
    "number",
    [
        *("13812345678", "138 1234 5678", "138-1234-5678", "010-12345678", "0755-8765432"),
        *("090-1234-5678", "03-1234-5678", "09012345678", "0120-123-456", "0467-12-3456"),
        *("010-1234-5678", "01012345678", "02-123-4567", "(02) 1234-5678"),
        *("06 12 34 56 78", "01.23.45.67.89", "0612345678", "06\xa012\xa034\xa056\xa078"),
        *(
            "０９０－１２３４－５６７８",
            "４１１１１１１１１１１１１１１１",
            "４１１１　１１１１　１１１１　１１１１",
        ),
    ],
)
def test_national_number_is_removed(number: str) -> None:
    for template in ("请联系{}谢谢", "番号は{}です", "Appelez le {}.", "{}"):
        text, expected = template.format(number), template.format("[redacted]")
        assert scrub_pii(text) == expected
        assert json.loads(scrub_pii(json.dumps({"note": text}))) == {"note": expected}
        assert scrub(text) == text


@pytest.mark.parametrize(
    "template",
    [
        "请把发票发送到{}谢谢",
        "メールアドレスは{}です",
        "ユーザー{}",
        "제이메일은{}입니다",
        "อีเมลคือ{}",
    ],
)
@pytest.mark.parametrize("address", ["li.wei@example.com", "josé@example.es"])
def test_clause_before_email_address_is_kept(template: str, address: str) -> None:
    assert scrub_pii(template.format(address)) == template.format("[redacted]")


@pytest.mark.parametrize(
    "value",
    [
        f"Order id {LUHN_NUMBER} has shipped",
        f"Your order #{LUHN_NUMBER} was charged to your card",
        f"tracking number is {LUHN_NUMBER}",
        f"订单号：{LUHN_NUMBER}",
        {"orderId": LUHN_NUMBER, "status": f"{LUHN_NUMBER} has shipped"},
        json.dumps({"order_id": LUHN_NUMBER}),
        "Order number 13812345678, see https://ci.example.com/runs/13912345678",
        "On 01-02-2027 at 09.30, version 01.2.3, 2027-01-08 13:00:55",
    ],
)
def test_labelled_record_id_is_kept(value: object) -> None:
    assert scrub_pii(value) == value


@pytest.mark.parametrize(
    "value",
    [
        f"The card for my order is {LUHN_NUMBER}",
        f"Order 17, card {LUHN_NUMBER}",
        f"Pay for the order: {LUHN_NUMBER}",
        {"order_id": "17", "card_number": LUHN_NUMBER},
        {"card_reference": LUHN_NUMBER},
    ],
)
def test_card_number_near_order_is_removed(value: object) -> None:
    assert LUHN_NUMBER not in str(scrub_pii(value))
