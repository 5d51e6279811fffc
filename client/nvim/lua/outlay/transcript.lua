-- The conversation's buffer.

local text = require("outlay.text")

local api = vim.api

local Transcript = {}
Transcript.__index = Transcript

function Transcript.new()
  local buffer = text.buffer("")
  vim.bo[buffer].filetype = "outlay"
  -- The first `kept` lines are final. After them comes `draft`, the reply that is being written.
  return setmetatable({ buffer = buffer, kept = 0, draft = "" }, Transcript)
end

function Transcript:exists()
  return api.nvim_buf_is_loaded(self.buffer)
end

function Transcript:show()
  if vim.fn.bufwinid(self.buffer) == -1 then
    local previous = api.nvim_get_current_win()
    vim.cmd("botright sbuffer " .. self.buffer)
    vim.cmd("setlocal wrap linebreak nonumber")
    api.nvim_win_set_cursor(0, { api.nvim_buf_line_count(self.buffer), 0 })
    api.nvim_set_current_win(previous)
  end
end

function Transcript:close()
  if self:exists() then
    api.nvim_buf_delete(self.buffer, { force = true })
  end
end

--- Replace the draft, and return the number of lines. Windows that were at the end stay there.
function Transcript:write(content)
  if not self:exists() then
    return 0
  end
  local last = api.nvim_buf_line_count(self.buffer)
  local following = vim.tbl_filter(function(window)
    return api.nvim_win_get_cursor(window)[1] == last
  end, vim.fn.win_findbuf(self.buffer))
  local lines = text.lines(content)
  vim.bo[self.buffer].modifiable = true
  api.nvim_buf_set_lines(self.buffer, self.kept, -1, false, lines)
  vim.bo[self.buffer].modifiable = false
  for _, window in ipairs(following) do
    api.nvim_win_set_cursor(window, { self.kept + #lines, 0 })
  end
  return #lines
end

function Transcript:add(content)
  self.kept = self.kept + self:write(content)
  self.draft = ""
end

local function characters(content)
  return select(2, content:gsub("[^\128-\191]", ""))
end

-- What each event adds, if anything.
local events = {}

function events.tree_started(self, event)
  self.root, self.reply = event.run, nil
  return (self.kept > 0 and "\n> " or "> ") .. event.prompt:gsub("\n", "\n> ") .. "\n"
end

function events.text_delta(self, event)
  if event.offset == 0 then
    self.draft = ""
  end
  -- After a gap, wait for `replied`, which has the whole text.
  if event.offset == characters(self.draft) then
    self.draft = self.draft .. event.text
    self:write(self.draft)
  end
end

function events.replied(self, event)
  self.reply = event.text
  return event.text
end

function events.tool_started(self, event)
  if event.run == self.root then
    return ("  · %s %s"):format(event.tool, text.line(event.summary))
  end
end

function events.tool_ended(self, event)
  local output = event.output or event.error
  if output and event.run == self.root then
    return text.output(output)
  end
end

function events.paused(_, event)
  return text.card(event.pause) .. "\n  Answer with :OutlayAnswer"
end

function events.pause_closed(_, event)
  return vim.trim(("Pause closed: %s %s"):format(event.outcome, text.texts(event.raises)))
end

function events.approval_asked(_, event)
  return ("Approval wanted: %s\n%s"):format(event.approval.summary, event.approval.detail)
end

function events.approval_closed(_, event)
  return "Approval closed: " .. event.outcome
end

function events.noted(_, event)
  return "Note: " .. event.text
end

function events.tree_ended(self, event)
  if event.state == "stopped" and event.run ~= self.root then
    return "A prompt was dropped before it started."
  elseif event.state ~= "done" then
    return ("[%s] %s"):format(event.state, event.error or "")
  elseif event.answer ~= self.reply then
    return event.answer
  end
end

function Transcript:hear(event)
  local content = events[event.type] and events[event.type](self, event)
  if content then
    self:add(content)
  end
end

return Transcript
