"""Uses a number's label to distinguish a record id from a card or phone number."""

from turnlog.guardrails.engine.regex import AnchoredPattern
from turnlog.guardrails.heuristics.key_names import split_name

_RECORD_NOUN_REGEX = (
    "order|invoice|tracking|shipment|parcel|package|ticket|case|booking|reservation|confirmation"
    "|transaction|receipt|reference|ref|serial|imei|isbn|sku|product|item|run|job|build"
    "|commande|facture|pedido|factura|bestell(?:ung)?|rechnungs?"
)
_ID_SUFFIX = r"ids?|numbers?|nummer|num|no|nr|ref|reference|code|n[°º]|\#"
_LABEL_PATTERN = AnchoredPattern(
    rf"""(?xi)
    (?: (?<![a-z])(?<!card[ _-])(?:{_RECORD_NOUN_REGEX})s? (?P<suffix>[ _-]?(?:{_ID_SUFFIX})\.?)?
      | (?P<cjk>订单|訂單|运单|单|注文|追跡|주문|송장)[ ]?
        (?:编号|編號|号码?|號碼?|番号|번호|id)[是为は는은]? )
    (?:[ ](?:is|was))? [\s"'`\\*:：=\#(\[]{{0,8}} \Z"""
)
_PERSONAL_CONTEXT_PATTERN = AnchoredPattern(r"(?i)card|visa|amex|pay|charge|phone|mobile|call")
_CONTEXT_LENGTH = 48


def follows_record_label(text: str, start: int) -> bool:
    """Return whether the number at `text[start]` directly follows a label such as "order id"."""
    context = text[max(0, start - _CONTEXT_LENGTH) : start]
    if not (label := _LABEL_PATTERN.re.search(context)):
        return False
    # In "the card for my order is …", a bare "order" does not label the number.
    return bool(label["suffix"] or label["cjk"]) or not _PERSONAL_CONTEXT_PATTERN.re.search(context)


def is_record_key(name: str) -> bool:
    """Return whether `name` is a field such as `order_id` or `trackingNumber`."""
    label = " ".join(split_name(name))
    return follows_record_label(label, len(label))
