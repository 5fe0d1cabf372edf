"""Whether a translation is in the language asked for. A small rewriter cannot tell."""

_NAMES = """arabic=ar bengali=bn bulgarian=bg chinese=zh czech=cs danish=da dutch=nl english=en
finnish=fi french=fr german=de greek=el hebrew=he hindi=hi hungarian=hu indonesian=id italian=it
japanese=ja korean=ko mandarin=zh persian=fa polish=pl portuguese=pt romanian=ro russian=ru
spanish=es swahili=sw swedish=sv tamil=ta telugu=te thai=th turkish=tr ukrainian=uk urdu=ur
vietnamese=vi"""
CODES = dict(each.split("=") for each in _NAMES.split())
# In log likelihood. A few words fit a neighbouring language about as well.
MARGIN = 10


def is_in(language: str, text: str) -> bool:
    """True also for a language that is not listed. Its name may be "brazilian portuguese"."""
    from py3langid import rank

    if not (code := next(filter(None, map(CODES.get, language.split())), None)):
        return True
    scores = {each: score for each, score in rank(text) if each in CODES.values()}
    return bool(scores[code] >= max(scores.values()) - MARGIN)
