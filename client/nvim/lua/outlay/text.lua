-- Turning the daemon's text and figures into what the editor shows.

local M = {}

local REPLACEMENT = "\239\191\189"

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
  lines[#lines + 1] = "  Answer with :OutlayAnswer"
  return table.concat(lines, "\n")
end

return M
