// What someone has typed outlives Back, a reload and a new sign-in. It ends with the tab.
const owner = document.querySelector(".account span").textContent;

export function recall(name) {
  return JSON.parse(sessionStorage.getItem(`${owner}/${name}`));
}

export function remember(name, value) {
  try {
    sessionStorage.setItem(`${owner}/${name}`, JSON.stringify(value));
  } catch {
    // The browser's storage is full, and the page works without it.
  }
}

export function valuesOf(form) {
  const named = [...form.elements].filter((field) => field.name && field.type !== "hidden");
  return Object.fromEntries(named.map((f) => [f.name, f.type === "checkbox" ? f.checked : f.value]));
}

export function fillIn(form, values) {
  for (const field of form.elements) {
    if (field.name in values) field[field.type === "checkbox" ? "checked" : "value"] = values[field.name];
  }
}
