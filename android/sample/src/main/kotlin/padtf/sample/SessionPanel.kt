package padtf.sample

import android.content.Context
import android.graphics.Color
import android.view.Gravity
import android.widget.Button
import android.widget.LinearLayout
import android.widget.ProgressBar
import android.widget.TextView
import padtf.Guidance
import padtf.Pose
import padtf.SessionState
import padtf.Status

/** Shows a session's instruction, guidance and progress, and a button that calls [onStartClick]. */
class SessionPanel(context: Context, onStartClick: () -> Unit) : LinearLayout(context) {
    private val titleView = createLabel(26f).apply { text = "Look at the camera" }
    private val hintView = createLabel(18f)
    private val progressBar = ProgressBar(context, null, android.R.attr.progressBarStyleHorizontal).apply { max = 100 }
    private val startButton = Button(context).apply {
        text = "Start"
        setOnClickListener { onStartClick() }
    }

    init {
        orientation = VERTICAL
        setPadding(32, 32, 32, 160)
        setBackgroundColor(Color.BLACK)
        for (child in listOf(titleView, hintView, progressBar, startButton)) addView(child)
    }

    /** [warning] is the model's, if it is only a demonstration. */
    fun showState(state: SessionState, warning: String?) {
        updateLabel(titleView, formatTitle(state))
        updateLabel(hintView, listOfNotNull(state.guidance?.let(::formatGuidance), warning).joinToString("\n"))
        progressBar.progress = (100 * state.progress).toInt()
        startButton.isEnabled = state.status != Status.RUNNING
    }

    fun showError(message: String) {
        updateLabel(titleView, message)
        startButton.isEnabled = false
    }

    private fun createLabel(size: Float) = TextView(context).apply {
        textSize = size
        gravity = Gravity.CENTER
        accessibilityLiveRegion = ACCESSIBILITY_LIVE_REGION_ASSERTIVE
    }

    /** Skips an unchanged [text], which a screen reader would announce again. */
    private fun updateLabel(label: TextView, text: String) {
        if (label.text.toString() != text) label.text = text
    }
}

/** The preview is mirrored, so the subject's own left is the screen's left. */
private fun formatTitle(state: SessionState) = when (state.status) {
    Status.PASSED -> "Passed"
    Status.FAILED -> "Not confirmed. Try again."
    Status.EXPIRED -> "The time ran out. Try again."
    Status.RUNNING -> when {
        state.instruction == Pose.CENTER -> "Look at the camera"
        state.isHolding -> "Hold it there"
        state.instruction == Pose.TURN_LEFT -> "\u2190 Turn your head left"
        else -> "Turn your head right \u2192"
    }
}

private fun formatGuidance(guidance: Guidance) = when (guidance) {
    Guidance.SHOW_FACE -> "Show your face"
    Guidance.ONE_FACE -> "Only one person, please"
    Guidance.MOVE_CLOSER -> "Move closer"
    Guidance.MORE_LIGHT -> "Find more light"
    Guidance.CENTER_FACE -> "Move your face to the middle"
    Guidance.MOVE_BACK -> "Move back"
    Guidance.HOLD_STILL -> "Hold still"
    Guidance.FACE_CAMERA -> "Face the camera"
    Guidance.TURN_LESS -> "Turn a little less"
}
