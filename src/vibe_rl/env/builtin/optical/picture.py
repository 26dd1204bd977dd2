"""Draws the spectrum: a row for each core of each fibre, and a column for each slot."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vibe_rl.env.builtin.optical.network import Network
from vibe_rl.env.builtin.optical.simulator import by_slot

_SIZE = (800, 592)
_TOP, _LEFT, _MARGIN = 52, 120, 16
_PAPER, _INK, _FAINT, _ALARM = "#FFFFFF", "#222222", "#666666", "#CC3311"
_FREE = (240, 242, 245)
_SOON, _LATE = np.array([150, 215, 240]), np.array([30, 40, 130])
_LABEL_HEIGHT = 9


def draw_spectrum(network: Network, state: Any, params: Any) -> np.ndarray:
    """The darker a slot, the longer it stays busy."""
    image = Image.new("RGB", _SIZE, _PAPER)
    width, height = _SIZE[0] - _LEFT - _MARGIN, _SIZE[1] - _TOP - _MARGIN
    time_left = by_slot(network, state.time_left).reshape(-1, network.num_slots, 1)
    shade = np.minimum(time_left / (2 * params.holding_time), 1)
    colours = np.where(time_left > 0, _SOON + (_LATE - _SOON) * shade, _FREE).astype(np.uint8)
    grid = Image.fromarray(colours).resize((width, height), Image.Resampling.NEAREST)
    image.paste(grid, (_LEFT, _TOP))

    draw, small = ImageDraw.Draw(image), ImageFont.load_default(_LABEL_HEIGHT + 1)
    names, row = _fibre_names(network), height / network.num_fibres
    for fibre in range(len(names)) if row >= 4 else ():
        y = _TOP + round(fibre * row)
        draw.line([(_LEFT, y), (_LEFT + width, y)], _PAPER)
    for fibre in range(0, len(names), int(np.ceil(_LABEL_HEIGHT / row))):
        draw.text((_LEFT - 6, _TOP + (fibre + 0.5) * row), names[fibre], _FAINT, small, "rm")

    nodes, font = network.topology.nodes, ImageFont.load_default(15)
    source, destination = (nodes[end][:16] for end in network.routes.ends[state.request.pair])
    rate, fits = network.rates[state.request.rate], int(state.offer.fits.sum())
    offered, blocked = state.tally.sum(axis=1).tolist()
    request = f"Request {int(state.time) + 1:,}: {rate:g} Gb/s from {source} to {destination}"
    draw.text((_LEFT, 8), request, _INK, font)
    caption = f"It fits on {fits} of {network.k_paths} paths"
    draw.text((_LEFT, 28), caption, _FAINT if fits else _ALARM, font)
    status = f"Blocked: {blocked / offered:.1%}" if offered else "Warming up"
    draw.text((_LEFT + width, 28), status, _FAINT, font, "ra")
    return np.array(image)


def _fibre_names(network: Network) -> list[str]:
    nodes = [name[:9] for name in network.topology.nodes]
    names = []
    for one, other, _ in network.topology.links:
        if network.shared_fibre:
            names.append(f"{nodes[one]} - {nodes[other]}")
        else:
            names += [f"{nodes[one]} > {nodes[other]}", f"{nodes[other]} > {nodes[one]}"]
    return names
