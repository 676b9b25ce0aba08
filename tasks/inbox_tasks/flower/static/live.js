// Keeps each [data-live] region of a page current, by fetching the page again.
(() => {
  const regions = [...document.querySelectorAll("[data-live]")];
  if (!regions.length) return;
  const badge = document.getElementById("live");
  // These tokens differ in every rendering, and any of them will do.
  const essence = (region) => region.innerHTML.replace(/name="(_xsrf|request_id)" value="[^"]*"/g, "");
  const shown = new Map(regions.map((region) => [region, essence(region)]));
  let timer, isFetching, isPressed;

  const isInUse = (region) =>
    [...region.querySelectorAll("input, textarea")].some(
      (field) => field === document.activeElement || field.value !== field.defaultValue,
    ) ||
    (!getSelection().isCollapsed && getSelection().containsNode(region, true));

  function replace(region, fresh) {
    const stops = () => [...region.querySelectorAll("a, button, summary")];
    const scrollers = () => [...region.querySelectorAll(".table-responsive")];
    const focused = stops().find((it) => it === document.activeElement);
    const offsets = scrollers().map((it) => it.scrollLeft);
    shown.set(region, essence(fresh));
    for (const { id } of region.querySelectorAll("details[open]")) {
      fresh.querySelector(`#${id}`)?.setAttribute("open", "");
    }
    region.replaceChildren(...fresh.childNodes);
    scrollers().forEach((it, at) => (it.scrollLeft = offsets[at] ?? 0));
    if (focused) stops().find((it) => it.isEqualNode(focused))?.focus({ preventScroll: true });
  }

  function report(isLive) {
    badge.firstChild.className = `status-dot status-dot-${isLive ? "live" : "error"}`;
    const label = isLive ? "Live" : "Not updating";
    if (badge.lastChild.textContent !== label) badge.lastChild.textContent = label;
  }

  async function update() {
    clearTimeout(timer);
    if (document.hidden || isFetching) return;
    isFetching = true;
    const began = performance.now();
    try {
      // The origin leaves out a name and password in the address, which fetch refuses.
      const response = await fetch(location.origin + location.pathname + location.search, {
        headers: { "X-Live-Update": "1" },
        redirect: "manual",
        signal: AbortSignal.timeout(60000),
      });
      if (response.ok) {
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        for (const region of regions) {
          const fresh = page.getElementById(region.id);
          if (essence(fresh) !== shown.get(region) && !isPressed && !isInUse(region)) replace(region, fresh);
        }
      }
      report(response.ok);
    } catch {
      report(false);
    }
    isFetching = false;
    // A page that is slow to read asks less often.
    timer = setTimeout(update, Math.min(Math.max(2000, 10 * (performance.now() - began)), 60000));
  }

  // Replacing a link between press and release would lose the click.
  for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
    addEventListener(type, () => (isPressed = type === "pointerdown"));
  }
  document.addEventListener("visibilitychange", update);
  badge.hidden = false;
  timer = setTimeout(update, 2000);
})();
