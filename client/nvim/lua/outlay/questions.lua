-- The pause card and approvals, through `vim.ui.select`.
--
-- A picker cannot be closed from outside, so a choice counts only if its question is still open.
-- The first item answers nothing: a stray Enter must not spend money or run a command.

local preview = require("outlay.preview")
local text = require("outlay.text")

local LATER = { label = "Decide later" }
local READ = { label = "Read all of it first" }
local CUT = " (only its start is shown)"
local NORMAL_MODE_POLL_MS = 200

local function card(pause)
  return {
    id = pause.id,
    prompt = "Outlay paused: " .. text.texts(pause.limits),
    detail = text.card(pause),
    command = { type = "resume_pause", pause = pause.id },
    items = {
      LATER,
      { label = "Continue with more: " .. text.texts(pause.raises), choice = "continue" },
      { label = "Continue with another amount", choice = "continue", asks_amount = true },
      { label = "Finish without helpers", choice = "finish" },
      { label = "Stop", choice = "stop" },
      READ,
    },
  }
end

local function approval(asked)
  return {
    id = asked.id,
    prompt = "Outlay asks: " .. asked.summary,
    detail = asked.summary .. "\n" .. asked.detail:gsub("\n$", ""),
    command = { type = "answer_approval", approval = asked.id },
    items = {
      LATER,
      { label = "Allow", choice = "allow" },
      { label = "Allow this kind for the rest of the session", choice = "always" },
      { label = "Deny", choice = "deny" },
      READ,
    },
  }
end

local Questions = {}
Questions.__index = Questions

function Questions.new(send)
  return setmetatable({ send = send, open = {}, offered = {} }, Questions)
end

--- Take the open questions from a status. Each is offered once unasked.
function Questions:update(status)
  self.open = vim.tbl_map(approval, status.approvals)
  if status.pause then
    table.insert(self.open, card(status.pause))
  end
  self:tidy()
  self:offer_soon(0)
end

function Questions:forget()
  self.open, self.offered = {}, {}
  self:tidy()
end

function Questions:is_open(id)
  return #vim.tbl_filter(function(question)
    return question.id == id
  end, self.open) > 0
end

--- The text of a question that has closed leaves the screen.
function Questions:tidy()
  if not self:is_open(self.shown) then
    preview.close()
  end
end

function Questions:close(id)
  self.open = vim.tbl_filter(function(question)
    return question.id ~= id
  end, self.open)
  self:tidy()
end

--- Offer the open questions again, even if a picker never reported back.
function Questions:again()
  if #self.open == 0 then
    return text.notify("nothing waits for an answer", vim.log.levels.INFO)
  end
  self.offered, self.picking = {}, false
  preview.close()
  self:offer()
end

-- The stock picker blocks, so it must not be opened from inside the socket's reader.
function Questions:offer_soon(delay_ms)
  if not self.due then
    self.due = true
    vim.defer_fn(function()
      self.due = false
      self:offer()
    end, delay_ms)
  end
end

local function label(item)
  return text.line(item.label)
end

--- Keys that are meant for a file, or for scrolling a question, must not reach the picker.
local function is_busy()
  return vim.api.nvim_get_mode().mode ~= "n" or vim.fn.getcmdwintype() ~= "" or preview.is_current()
end

function Questions:offer()
  local question = vim.tbl_filter(function(open)
    return not self.offered[open.id]
  end, self.open)[1]
  if self.picking or not question then
    return
  elseif is_busy() then
    return self:offer_soon(NORMAL_MODE_POLL_MS)
  end
  self.picking, self.offered[question.id], self.shown = true, true, question.id
  local prompt = text.line(question.prompt)
  local picker_lines = { prompt .. CUT, unpack(vim.tbl_map(label, question.items)) }
  if not preview.above_picker(question.detail, picker_lines) then
    prompt = prompt .. CUT
  end
  vim.cmd("redraw")
  local options = { prompt = prompt, kind = "outlay", format_item = label }
  vim.ui.select(question.items, options, function(item)
    if item == READ then
      self:answer(question, nil)
      preview.in_tab(question.detail)
    elseif item and item.asks_amount then
      vim.ui.input({ prompt = "How much more? " }, function(typed)
        local more = vim.trim(typed or "")
        self:answer(question, more ~= "" and { choice = item.choice, more = more })
      end)
    else
      self:answer(question, item and item.choice and { choice = item.choice })
    end
  end)
end

function Questions:answer(question, fields)
  self.picking = false
  preview.close()
  self:offer_soon(0)
  if not fields then
    return
  elseif self:is_open(question.id) then
    return self.send(vim.tbl_extend("error", question.command, fields))
  end
  text.notify("that question has closed, so your answer was not sent")
end

return Questions
