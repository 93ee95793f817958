"""How every benchmark prints a figure: beside its goal or baseline, and whether it is met."""


def show(what, figure, goal, is_met=None):
    verdict = {True: "met", False: "MISSED", None: ""}[is_met]
    print(f"{what:<52} {figure:>14}   {verdict:<6}  {goal}", flush=True)
    return is_met
