-- Turning the daemon's text and figures into what the editor shows.

local M = {}

local REPLACEMENT = "\239\191\189"
local OUTPUT_LINES, OUTPUT_LINE_CHARS = 6, 200

--- Text without control characters or direction overrides. Newlines and tabs stay.
function M.plain(text)
  return (
    text
      :gsub("\r\n", "\n")
      :gsub("[%z\1-\8\11-\31\127]", REPLACEMENT)
      :gsub("\194[\128-\159]", REPLACEMENT)
      :gsub("\226\128[\170-\174]", REPLACEMENT)
      :gsub("\226\129[\166-\169]", REPLACEMENT)
  )
end

function M.line(text)
  return (M.plain(text):gsub("[\n\t]+", " "))
end

function M.lines(text)
  return vim.split(M.plain(text), "\n", { plain = true })
end

--- A buffer to read. It has no modelines and no syntax, so text stays text.
function M.buffer(text)
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.bo[buffer].modeline = false
  vim.bo[buffer].undolevels = -1
  vim.api.nvim_buf_set_lines(buffer, 0, -1, false, M.lines(text))
  vim.bo[buffer].modifiable = false
  return buffer
end

function M.notify(message, level)
  vim.notify("Outlay: " .. M.plain(message), level or vim.log.levels.WARN)
end

local function tokens(count)
  if count < 1000 then
    return tostring(count)
  end
  local size, suffix = 1e3, "k"
  if count >= 1e6 then
    size, suffix = 1e6, "m"
  end
  return math.floor(count * 10 / size) / 10 .. suffix
end

local function dollars(amount)
  local value = tonumber(amount)
  return (value > 0 and value < 0.01 and "$%.4f" or "$%.2f"):format(value)
end

--- Spend against the session's limit in a unit or, where it has none, the tree's.
local function gauge(budget, unit, format)
  local account = budget.session
  if not account.limits[unit] and budget.tree.limits[unit] then
    account = budget.tree
  end
  local used, limit = account.used[unit], account.limits[unit]
  return used and format(used) .. (limit and "/" .. format(limit) or "")
end

--- The meter. It holds no `%` and no text of a model's, so any status line can take it as it is.
function M.meter(status)
  local parts = { #status.approvals > 0 and "asking" or status.state }
  parts[#parts + 1] = gauge(status.budget, "tokens", tokens)
  parts[#parts + 1] = gauge(status.budget, "usd", dollars)
  local live = 0
  for _, run in ipairs(status.runs) do
    if run.parent and (run.state == "running" or run.state == "waiting") then
      live = live + 1
    end
  end
  if live > 0 then
    parts[#parts + 1] = live .. (live == 1 and " helper" or " helpers")
  end
  return table.concat(parts, " · ")
end

function M.texts(items)
  return table.concat(
    vim.tbl_map(function(item)
      return item.text
    end, items),
    "; "
  )
end

function M.card(pause)
  local lines = { "Paused: " .. M.texts(pause.limits) }
  for _, section in ipairs({ { "Done", pause.done }, { "Remains", pause.remains } }) do
    for _, item in ipairs(section[2]) do
      lines[#lines + 1] = ("  %s: %s"):format(section[1], M.line(item))
    end
  end
  lines[#lines + 1] = "  Going on should cost " .. pause.estimate_text
  return table.concat(lines, "\n")
end

--- The last few lines of a command's output, set off so that none passes for Outlay's own.
function M.output(output)
  local lines = M.lines((output:gsub("\n$", "")))
  local hidden = #lines > OUTPUT_LINES + 1 and #lines - OUTPUT_LINES or 0
  local shown = { hidden > 0 and ("    … %d earlier lines"):format(hidden) or nil }
  for at = hidden + 1, #lines do
    local line = vim.fn.strcharpart(lines[at], 0, OUTPUT_LINE_CHARS)
    shown[#shown + 1] = "    │ " .. line .. (line == lines[at] and "" or "…")
  end
  return table.concat(shown, "\n")
end

return M
