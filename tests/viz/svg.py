"""Reading a diagram back from its SVG, as a viewer would see it."""

import itertools
from dataclasses import dataclass
from xml.etree import ElementTree


@dataclass
class Item:
    id: str
    classes: list
    texts: list
    shape: dict  # the attributes of its first outline
    element: ElementTree.Element

    @property
    def bounds(self):
        """Left, top, right, bottom of the outline."""
        if "cx" in self.shape:
            x, y, r = (float(self.shape[key]) for key in ("cx", "cy", "rx"))
            return x - r, y - r, x + r, y + r
        path = self.shape.get("points") or self.shape["d"].replace("M", "").replace("C", " ")
        xs, ys = zip(*(map(float, point.split(",")) for point in path.split()), strict=True)
        return min(xs), min(ys), max(xs), max(ys)

    def holds(self, other):
        a, b = self.bounds, other.bounds
        return a[0] <= b[0] and a[1] <= b[1] and b[2] <= a[2] and b[3] <= a[3]


class Picture:
    def __init__(self, diagram):
        root = ElementTree.fromstring(diagram.pipe("svg"))
        self.texts = _texts(root)
        self.width, self.height = map(float, root.get("viewBox").split()[2:])
        items = [_item(group) for group in root.iterfind("{*}g/{*}g")]
        self.nodes, self.edges, self.frames = (
            [item for item in items if kind in item.classes] for kind in ("node", "edge", "cluster")
        )

    def node(self, text):
        (found,) = (node for node in self.nodes if text in node.texts)
        return found

    def titles(self, kind):
        return [node.texts[0] for node in self.nodes if kind in node.classes]

    def between(self, first, second):
        """The edges that join two nodes, each given by a line of its text."""
        ends = {self.node(first).id, self.node(second).id}
        return [edge for edge in self.edges if set(edge.id.split("->")) == ends]

    def overlaps(self):
        boxes = [node.bounds for node in self.nodes]
        return [
            (a, b)
            for a, b in itertools.combinations(boxes, 2)
            if a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
        ]


def _texts(element):
    # Graphviz keeps a run of spaces by making them unbreakable.
    texts = ((text.text or "").replace("\xa0", " ") for text in element.iterfind(".//{*}text"))
    return [text for text in texts if text.strip()]


def _item(group):
    outlines = (child.attrib for child in group if "stroke" in child.attrib)
    title = group.findtext("{*}title")
    return Item(title, group.get("class").split(), _texts(group), next(outlines, {}), group)
