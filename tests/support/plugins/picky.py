"""A backend that refuses chosen operators, and brings rewrites of its own for Tanh."""

from faulty_plugins import Faulty, Options

from npucore import sdk


def by_sigmoid(tape, node):
    doubled = tape("Mul", node.inputs[0], 2.0)
    return tape("Sub", tape("Mul", tape("Sigmoid", doubled), 2.0), 1.0)


def by_mistake(tape, node):
    return tape("Sigmoid", node.inputs[0])


class PickyOptions(Options):
    refuses: tuple[str, ...] = ()
    tanh: tuple[str, ...] = ()


class Converter:
    def __init__(self, refuses):
        self.refuses = refuses

    def convert(self, model, folder):
        return model

    def check(self, quantized):
        refusals = [
            sdk.Verdict.refusal(name, op_type, source="Acme", reason="No kernel.", remedy="Ask.")
            for name, op_type in quantized.source.nodes.items()
            if op_type in self.refuses
        ]
        return sdk.Review.completing(quantized.source, refusals, status="supported", source="Acme")


class Picky(Faulty):
    options = PickyOptions

    @sdk.hookimpl
    def npucore_converter(self, row):
        return Converter(row.options.refuses)

    @sdk.hookimpl
    def npucore_rewrites(self, row):
        return {"Tanh": [globals()[name] for name in row.options.tanh]}
