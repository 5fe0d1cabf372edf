const form = document.querySelector(".filters");
if (form) {
  const PAGE = 20;
  const flips = [...document.querySelectorAll(".flip")];
  const texts = flips.map((flip) => flip.textContent.toLowerCase());
  const more = document.querySelector("#more");
  let room = PAGE;

  function show() {
    const { condition, status, search } = form.elements;
    const wanted = search.value.trim().toLowerCase();
    let matches = 0;
    flips.forEach((flip, index) => {
      const match =
        (!condition.value || flip.dataset.condition === condition.value) &&
        (!status.value || flip.dataset.status === status.value) &&
        texts[index].includes(wanted);
      flip.hidden = !match || ++matches > room;
    });
    form.querySelector("output").value = `${Math.min(room, matches)} of ${matches} shown`;
    more.hidden = matches <= room;
  }

  form.addEventListener("input", () => { room = PAGE; show(); });
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => { room += 5 * PAGE; show(); });
  form.hidden = false;
  show();
}
