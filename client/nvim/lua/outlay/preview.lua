-- The whole text of one question, where a picker does not cover it.
--
-- The stock picker takes the bottom of the screen, and nothing can be scrolled while it is open.
-- So the text floats at the top, and opens in a tab of its own for those who need more of it.

local text = require("outlay.text")

local api = vim.api

local M = {}

local STOCK_HINT = "Type number and <Enter> or click with the mouse (q or empty cancels): "
local UNDER_PICKERS = 10 -- Floating ones have a z-index of 50 or more.
local WRAPPED = "setlocal wrap nolinebreak nobreakindent nofoldenable scrolloff=0"

local buffer

function M.close()
  if buffer and api.nvim_buf_is_valid(buffer) then
    pcall(api.nvim_buf_delete, buffer, { force = true }) -- The command-line window may forbid it.
  end
end

function M.is_current()
  return api.nvim_get_current_buf() == buffer
end

local function replace(content)
  M.close()
  buffer = text.buffer(content)
  vim.bo[buffer].bufhidden = "wipe"
end

local function picker_rows(lines)
  local rows = 1 -- Its top edge.
  for _, line in ipairs({ STOCK_HINT, unpack(lines) }) do
    rows = rows + math.ceil(vim.fn.strdisplaywidth("9: " .. line) / vim.o.columns)
  end
  return rows
end

--- How many rows the current window's text takes, or nil if that is more than it has.
local function rows_taken()
  vim.cmd("keepjumps normal! G$")
  local rows = vim.fn.line("w0") == 1 and vim.fn.winline() or nil
  vim.cmd("keepjumps normal! gg0")
  return rows
end

--- Returns whether all of it is in sight.
function M.above_picker(content, picker_lines)
  replace(content)
  local window = api.nvim_open_win(buffer, false, {
    relative = "editor",
    row = 0,
    col = 0,
    width = vim.o.columns,
    height = math.max(1, vim.o.lines - picker_rows(picker_lines) - 1),
    border = { "", "", "", "", "", "─", "", "" },
    style = "minimal",
    zindex = UNDER_PICKERS,
  })
  local rows = api.nvim_win_call(window, function()
    vim.cmd(WRAPPED .. " winhighlight=NormalFloat:Normal")
    return rows_taken()
  end)
  if rows then
    api.nvim_win_set_height(window, rows)
  end
  return rows ~= nil
end

function M.in_tab(content)
  replace(content)
  vim.cmd("tab sbuffer " .. buffer)
  vim.cmd(WRAPPED)
  vim.opt_local.statusline = "Outlay: answer with :OutlayAnswer%=%P"
end

return M
